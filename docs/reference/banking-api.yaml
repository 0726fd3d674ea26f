openapi: 3.1.0
info:
  title: The API that Procura's banking preset calls
  version: "1"
  license: { name: Apache-2.0, identifier: Apache-2.0 }
  description: |
    Implement this in front of your core, and the catalog from `procura init --preset banking` works unchanged.
    Each operation is tagged with the parts of the catalog that call it. Every gateway needs those tagged `customer`.
    The others are needed only for the parts that you keep.

    **Replies.** Answer in JSON, in at most 4 MiB and within the service's `timeout`. A reply may have more members
    than are listed, and agents never see those. Do not put `error`, `errors` or `"success": false` in a 2xx reply.
    Amounts are integers in minor units.

    **Ownership.** The gateway checks whose each id is before it uses it, by the `owner_id`, `customer_id` and
    `account_id` in your replies. Those must come from your records, and never from the request.

    **Writes.** Act at most once for each `Idempotency-Key`, for 24 hours at least. Answer a repeat with the first
    reply, even if that was a refusal. Store the key with the write, so that the look-up by `idempotency_key` finds
    it. The gateway uses that look-up when a reply is lost, and to follow a write whose status is not final.

    **Errors.** Answer a write with a 4xx only if nothing was done and nothing will be. If you cannot tell, as when
    your core times out, answer with a 5xx. The outcome is then unknown until the look-up or a resend settles it. The
    statuses 408, 409, 425, 460 and 499 also leave it unknown, unless the `code` is one that the operation names.
servers:
  - url: https://api.bank.example
security:
  - serviceToken: []

paths:
  /v1/customers/{id}:
    get:
      operationId: getCustomer
      summary: Read a customer, by the id from their login
      tags: [customer]
      parameters: [$ref: "#/components/parameters/Id", $ref: "#/components/parameters/Actor"]
      responses:
        "200": { description: The customer, content: { application/json: { schema: { $ref: "#/components/schemas/Customer" } } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/accounts:
    get:
      operationId: listAccounts
      summary: List all the accounts of one owner, on one page
      tags: [customer, list_accounts]
      parameters:
        - { name: owner_id, in: query, required: true, schema: { type: string }, description: One of the customer's `owner_ids`. }
        - $ref: "#/components/parameters/Actor"
      responses:
        "200":
          description: The accounts
          content: { application/json: { schema: { type: object, required: [data], properties: { data: { type: array, items: { $ref: "#/components/schemas/Account" } } } } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/notices:
    post:
      operationId: sendNotice
      summary: Warn the customer of a change to their passkeys
      description: A notice may arrive twice. A new passkey is stored only once you have accepted its notice.
      tags: [customer]
      parameters: [$ref: "#/components/parameters/Actor"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [customer_id, event]
              properties:
                customer_id: { type: string }
                event: { type: string, enum: [passkey_added, phone_lost, keys_reset] }
      responses:
        "204": { description: The customer will be told }
        default: { $ref: "#/components/responses/Error" }
  /v1/screenings:
    post:
      operationId: screenWrite
      summary: Ask your fraud system, just before a write is sent
      tags: [customer.screen]
      parameters: [$ref: "#/components/parameters/Actor"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [customer_id, agent, action]
              properties:
                customer_id: { type: string }
                agent: { type: string, description: The agent's client id. }
                action: { type: string, description: The action's name in the catalog. }
                amount: { $ref: "#/components/schemas/Amount", description: Absent if the write moves no money. }
      responses:
        "200":
          description: The decision. Any but `allow` stops the write
          content: { application/json: { schema: { type: object, required: [decision], properties: { decision: { type: string, examples: [allow, refuse] } } } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/credential-checks:
    post:
      operationId: checkPassword
      summary: Check a password, if `sign_in.mediated` is on
      description: Answer 401 to a wrong password and to an unknown username alike.
      tags: [customer.credentials]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [username, password]
              properties: { username: { type: string }, password: { type: string } }
      responses:
        "200":
          description: The password is right. Either the customer is signed in, or you have sent them a one-time code
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/SignedIn"
                  - type: object
                    required: [challenge_id, sent_to]
                    properties:
                      challenge_id: { type: string }
                      sent_to: { type: string, description: "Where the code went, in words for the customer." }
        default: { $ref: "#/components/responses/Error" }
  /v1/credential-checks/codes:
    post:
      operationId: checkCode
      summary: Check a one-time code, if `sign_in.mediated` is on
      description: Answer 401 to a wrong code.
      tags: [customer.credentials]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [challenge_id, code]
              properties: { challenge_id: { type: string }, code: { type: string } }
      responses:
        "200": { description: The code is right, content: { application/json: { schema: { $ref: "#/components/schemas/SignedIn" } } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/products:
    get:
      operationId: listProducts
      summary: List your accounts and loans, which anybody may see
      tags: [list_products]
      parameters: [$ref: "#/components/parameters/ActorIfAny"]
      responses:
        "200":
          description: The products
          content: { application/json: { schema: { type: object, required: [data], properties: { data: { type: array, items: { $ref: "#/components/schemas/Product" } } } } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/products/{id}:
    get:
      operationId: getProduct
      summary: Read the name and rate that the customer or the applicant will sign
      tags: [open_account, apply_for_account]
      parameters: [$ref: "#/components/parameters/Id", $ref: "#/components/parameters/ActorIfAny"]
      responses:
        "200": { description: The product, content: { application/json: { schema: { $ref: "#/components/schemas/Product" } } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/transactions:
    get:
      operationId: listTransactions
      summary: List one account's transactions, newest first
      tags: [list_transactions]
      parameters:
        - { name: account_id, in: query, required: true, schema: { type: string } }
        - { name: from, in: query, schema: { type: string, format: date }, description: The first day to list. }
        - { name: to, in: query, schema: { type: string, format: date }, description: The last day to list. }
        - name: search
          in: query
          schema: { type: string, maxLength: 100 }
          description: Text that the description or the category must hold, in any letter case. An agent wrote it, so escape it.
        - { name: limit, in: query, required: true, schema: { type: integer, minimum: 1, maximum: 100 } }
        - { name: cursor, in: query, schema: { type: string }, description: The `next_cursor` of the page before. }
        - $ref: "#/components/parameters/Actor"
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                required: [data]
                properties:
                  data: { type: array, items: { $ref: "#/components/schemas/Transaction" } }
                  next_cursor: { type: [string, "null"], description: Null or absent on the last page. }
        default: { $ref: "#/components/responses/Error" }
  /v1/transactions/{id}:
    get:
      operationId: getTransaction
      summary: Read a transaction, to learn its account
      tags: [file_dispute]
      parameters: [$ref: "#/components/parameters/Id", $ref: "#/components/parameters/Actor"]
      responses:
        "200": { description: The transaction, content: { application/json: { schema: { $ref: "#/components/schemas/Transaction" } } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/payees:
    get:
      operationId: listPayees
      summary: List all the payees that a customer has saved, on one page, or find a new one by its key
      description: A request has one of the two filters.
      tags: [customer.payees, list_payees, add_payee]
      parameters:
        - { name: customer_id, in: query, schema: { type: string } }
        - $ref: "#/components/parameters/KeyFilterIfAny"
        - $ref: "#/components/parameters/Actor"
      responses:
        "200":
          description: The payees
          content: { application/json: { schema: { type: object, required: [data], properties: { data: { type: array, items: { $ref: "#/components/schemas/Payee" } } } } } }
        default: { $ref: "#/components/responses/Error" }
    post:
      operationId: createPayee
      summary: Add a payee
      description: Refuse as `checkPayee` does, with the code `unknown_routing_number` or `name_taken`.
      tags: [add_payee]
      parameters: [$ref: "#/components/parameters/Key", $ref: "#/components/parameters/Actor"]
      requestBody: { required: true, content: { application/json: { schema: { $ref: "#/components/schemas/NewPayee" } } } }
      responses:
        "201": { description: The payee, content: { application/json: { schema: { $ref: "#/components/schemas/Payee" } } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/payee-checks:
    post:
      operationId: checkPayee
      summary: Say where payments to a new payee would go, and add nothing
      description: |
        The customer signs these terms. Refuse with the code `unknown_routing_number`, or with `name_taken` if the
        customer has a payee of that name: an agent chooses the name, and later payments show it.
      tags: [add_payee]
      parameters: [$ref: "#/components/parameters/Actor"]
      requestBody: { required: true, content: { application/json: { schema: { $ref: "#/components/schemas/NewPayee" } } } }
      responses:
        "200":
          description: The terms
          content:
            application/json:
              schema:
                type: object
                required: [bank_name, account_number, routing_number]
                properties:
                  bank_name: { type: string, description: The bank that has the routing number. }
                  account_number: { type: string, description: The customer is shown all of it. }
                  routing_number: { type: string }
        default: { $ref: "#/components/responses/Error" }
  /v1/payees/{id}:
    get:
      operationId: getPayee
      summary: Read a payee, to learn whose it is
      tags: [pay_payee, send_wire, schedule_payment, set_up_payment_plan]
      parameters: [$ref: "#/components/parameters/Id", $ref: "#/components/parameters/Actor"]
      responses:
        "200": { description: The payee, content: { application/json: { schema: { $ref: "#/components/schemas/Payee" } } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/quotes:
    get:
      operationId: quotePayment
      summary: Say where a payment would go, and what it would cost
      description: The customer signs these terms. They are read again just before the payment is sent.
      tags: [pay_payee, send_wire, schedule_payment, set_up_payment_plan]
      parameters:
        - { name: payee, in: query, required: true, schema: { type: string } }
        - { name: rail, in: query, required: true, schema: { $ref: "#/components/schemas/Rail" } }
        - $ref: "#/components/parameters/Actor"
      responses:
        "200":
          description: The terms
          content:
            application/json:
              schema:
                type: object
                required: [payee_name, account_number, payee_version, fee]
                properties:
                  payee_name: { type: string }
                  account_number: { type: string, description: Only its last four characters are shown. }
                  payee_version:
                    type: [string, "null"]
                    description: |
                      Differs from that of every earlier payee with this id, and changes with the payee's routing number.
                      Nobody is shown it. It may be null for a payee that is older than `createPayee`.
                  fee: { $ref: "#/components/schemas/Amount", description: The preset tells the customer that ACH has no fee. }
                  currency: { $ref: "#/components/schemas/Currency" }
        default: { $ref: "#/components/responses/Error" }
  /v1/payments:
    post:
      operationId: createPayment
      summary: Pay a payee
      description: Refuse with the code `insufficient_funds` if the account holds too little.
      tags: [pay_payee, send_wire]
      parameters: [$ref: "#/components/parameters/Key", $ref: "#/components/parameters/Actor"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [account_id, payee, amount, currency, rail]
              properties:
                account_id: { type: string }
                payee: { type: string }
                amount: { $ref: "#/components/schemas/PositiveAmount" }
                currency: { $ref: "#/components/schemas/Currency" }
                rail: { $ref: "#/components/schemas/Rail" }
                memo: { type: string, maxLength: 140, description: "An agent wrote this, so escape it for your core." }
      responses:
        "201": { description: The payment, content: { application/json: { schema: { $ref: "#/components/schemas/Payment" } } } }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: findPayment
      summary: Find a payment by its key
      tags: [pay_payee, send_wire]
      parameters: [$ref: "#/components/parameters/KeyFilter", $ref: "#/components/parameters/Actor"]
      responses:
        "200":
          description: The payment as it stands now, or no row
          content: { application/json: { schema: { type: object, required: [data], properties: { data: { type: array, items: { $ref: "#/components/schemas/Payment" } } } } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/scheduled-payments:
    post:
      operationId: schedulePayment
      summary: Pay a payee by ACH on a later day, once or several times
      description: |
        You make each payment on its day, and never more of them than `payments`. Stop if the payee's account changes,
        since the customer signed for the one that you quoted. Let the customer cancel it without an agent, which they
        may have disconnected. Refuse with the code `date_passed` if `first_payment_on` is before today.
      tags: [schedule_payment]
      parameters: [$ref: "#/components/parameters/Key", $ref: "#/components/parameters/Actor"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [account_id, payee, amount, currency, first_payment_on, payments]
              properties:
                account_id: { type: string }
                payee: { type: string }
                amount: { $ref: "#/components/schemas/PositiveAmount", description: One payment. }
                currency: { $ref: "#/components/schemas/Currency" }
                first_payment_on: { type: string, format: date }
                payments: { type: integer, minimum: 1, maximum: 60 }
                frequency:
                  type: string
                  enum: [weekly, monthly]
                  description: Present if `payments` is more than 1. A month that is too short pays on its last day.
                memo: { type: string, maxLength: 140, description: "An agent wrote this, so escape it for your core." }
      responses:
        "201": { description: The schedule, content: { application/json: { schema: { $ref: "#/components/schemas/ScheduledPayment" } } } }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: listScheduledPayments
      summary: List all that one owner still has scheduled, on one page, or find a schedule in any status by its key
      description: A request has one of the two filters.
      tags: [list_scheduled_payments, schedule_payment]
      parameters:
        - { name: owner_id, in: query, schema: { type: string }, description: One of the customer's `owner_ids`. }
        - $ref: "#/components/parameters/KeyFilterIfAny"
        - $ref: "#/components/parameters/Actor"
      responses:
        "200":
          description: The schedules as they stand now
          content: { application/json: { schema: { type: object, required: [data], properties: { data: { type: array, items: { $ref: "#/components/schemas/ScheduledPayment" } } } } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/scheduled-payments/{id}:
    get:
      operationId: getScheduledPayment
      summary: Read a schedule, to learn its account
      tags: [cancel_scheduled_payment]
      parameters: [$ref: "#/components/parameters/Id", $ref: "#/components/parameters/Actor"]
      responses:
        "200": { description: The schedule, content: { application/json: { schema: { $ref: "#/components/schemas/ScheduledPayment" } } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/scheduled-payments/{id}/cancellation:
    get:
      operationId: quoteCancellation
      summary: Read what a cancellation would stop, which the customer will sign
      description: Refuse with the code `not_scheduled` if no payment is left.
      tags: [cancel_scheduled_payment]
      parameters: [$ref: "#/components/parameters/Id", $ref: "#/components/parameters/Actor"]
      responses:
        "200": { description: The schedule, content: { application/json: { schema: { $ref: "#/components/schemas/ScheduledPayment" } } } }
        default: { $ref: "#/components/responses/Error" }
    post:
      operationId: cancelScheduledPayment
      summary: Cancel the payments that are left
      description: |
        Refuse with the code `not_scheduled` if none is. There is no look-up for this write. If its reply is lost, it is
        sent again with the same key.
      tags: [cancel_scheduled_payment]
      parameters: [$ref: "#/components/parameters/Id", $ref: "#/components/parameters/Key", $ref: "#/components/parameters/Actor"]
      responses:
        "200":
          description: The schedule
          content: { application/json: { schema: { allOf: [$ref: "#/components/schemas/ScheduledPayment", properties: { status: { enum: [cancelled, stopped] } }] } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/transfers:
    post:
      operationId: createTransfer
      summary: Move money between two of a customer's accounts, at once and with no fee
      description: Refuse with the code `insufficient_funds` if the account holds too little.
      tags: [transfer_between_accounts]
      parameters: [$ref: "#/components/parameters/Key", $ref: "#/components/parameters/Actor"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [from_account_id, to_account_id, amount, currency]
              properties:
                from_account_id: { type: string }
                to_account_id: { type: string }
                amount: { $ref: "#/components/schemas/PositiveAmount" }
                currency: { $ref: "#/components/schemas/Currency" }
      responses:
        "201": { description: The transfer, content: { application/json: { schema: { $ref: "#/components/schemas/Transfer" } } } }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: findTransfer
      summary: Find a transfer by its key
      tags: [transfer_between_accounts]
      parameters: [$ref: "#/components/parameters/KeyFilter", $ref: "#/components/parameters/Actor"]
      responses:
        "200":
          description: The transfer, or no row
          content: { application/json: { schema: { type: object, required: [data], properties: { data: { type: array, items: { $ref: "#/components/schemas/Transfer" } } } } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/payment-plans:
    post:
      operationId: createPlan
      summary: Pay a payee in equal instalments by ACH, the first today
      description: You make the later payments. Refuse with the code `insufficient_funds` if the first cannot be made.
      tags: [set_up_payment_plan]
      parameters: [$ref: "#/components/parameters/Key", $ref: "#/components/parameters/Actor"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [account_id, payee, amount, currency, instalments, frequency]
              properties:
                account_id: { type: string }
                payee: { type: string }
                amount: { $ref: "#/components/schemas/PositiveAmount", description: One instalment. }
                currency: { $ref: "#/components/schemas/Currency" }
                instalments: { type: integer, minimum: 2, maximum: 60 }
                frequency: { type: string, enum: [weekly, monthly] }
      responses:
        "201": { description: The plan, content: { application/json: { schema: { $ref: "#/components/schemas/Plan" } } } }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: findPlan
      summary: Find a plan by its key
      tags: [set_up_payment_plan]
      parameters: [$ref: "#/components/parameters/KeyFilter", $ref: "#/components/parameters/Actor"]
      responses:
        "200":
          description: The plan as it stands now, or no row
          content: { application/json: { schema: { type: object, required: [data], properties: { data: { type: array, items: { $ref: "#/components/schemas/Plan" } } } } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/account-openings:
    post:
      operationId: openAccount
      summary: Open an empty account for a customer
      description: Refuse with the code `rate_changed` if `rate` is no longer the product's, or with `too_many_accounts`.
      tags: [open_account]
      parameters: [$ref: "#/components/parameters/Key", $ref: "#/components/parameters/Actor"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [customer_id, product, rate]
              properties:
                customer_id: { type: string }
                product: { type: string, enum: [everyday-checking, savings] }
                rate: { type: string, description: "The rate that the customer signed, as you quoted it." }
      responses:
        "201": { description: The opening, content: { application/json: { schema: { $ref: "#/components/schemas/Opening" } } } }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: findOpening
      summary: Find an opening by its key
      tags: [open_account]
      parameters: [$ref: "#/components/parameters/KeyFilter", $ref: "#/components/parameters/Actor"]
      responses:
        "200":
          description: The opening, or no row
          content: { application/json: { schema: { type: object, required: [data], properties: { data: { type: array, items: { $ref: "#/components/schemas/Opening" } } } } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/onboardings:
    post:
      operationId: onboardApplicant
      summary: Make an applicant a customer, and open their first account
      description: |
        The applicant has signed these details. Refuse with the code `already_a_customer`, `under_age` or
        `invalid_tax_number`, or with `rate_changed` if `rate` is no longer the product's. Only the applicant is told why.
      tags: [apply_for_account]
      parameters: [$ref: "#/components/parameters/Key"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [product, rate, applicant]
              properties:
                product: { type: string, enum: [everyday-checking, savings] }
                rate: { type: string, description: "The rate that the applicant signed, as you quoted it." }
                applicant: { $ref: "#/components/schemas/Applicant" }
      responses:
        "201": { description: The onboarding, content: { application/json: { schema: { $ref: "#/components/schemas/Onboarding" } } } }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: findOnboarding
      summary: Find an onboarding by its key
      tags: [apply_for_account]
      parameters: [$ref: "#/components/parameters/KeyFilter"]
      responses:
        "200":
          description: The onboarding, or no row
          content: { application/json: { schema: { type: object, required: [data], properties: { data: { type: array, items: { $ref: "#/components/schemas/Onboarding" } } } } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/dispute-quotes:
    get:
      operationId: quoteDispute
      summary: Describe a debit, for the customer to sign a dispute of it
      description: Answer 422 if the transaction took no money from the account.
      tags: [file_dispute]
      parameters:
        - { name: transaction_id, in: query, required: true, schema: { type: string } }
        - $ref: "#/components/parameters/Actor"
      responses:
        "200":
          description: The terms
          content:
            application/json:
              schema:
                type: object
                required: [account_id, amount, counterparty, posted_on]
                properties:
                  account_id: { type: string }
                  amount: { $ref: "#/components/schemas/PositiveAmount" }
                  currency: { $ref: "#/components/schemas/Currency" }
                  counterparty: { type: string, description: "Who was paid. Leave out any memo, since an agent may have written it." }
                  posted_on: { type: string, format: date }
        default: { $ref: "#/components/responses/Error" }
  /v1/disputes:
    post:
      operationId: fileDispute
      summary: Dispute a transaction
      description: Refuse with the code `already_disputed` if it is in dispute.
      tags: [file_dispute]
      parameters: [$ref: "#/components/parameters/Key", $ref: "#/components/parameters/Actor"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [transaction_id, reason]
              properties:
                transaction_id: { type: string }
                reason: { type: string, enum: [not authorized, wrong amount, charged twice, not received] }
                details: { type: string, maxLength: 500, description: "An agent wrote this, so escape it for your core." }
      responses:
        "201": { description: The dispute, content: { application/json: { schema: { $ref: "#/components/schemas/Dispute" } } } }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: findDispute
      summary: Find a dispute by its key
      tags: [file_dispute]
      parameters: [$ref: "#/components/parameters/KeyFilter", $ref: "#/components/parameters/Actor"]
      responses:
        "200":
          description: The dispute, or no row
          content: { application/json: { schema: { type: object, required: [data], properties: { data: { type: array, items: { $ref: "#/components/schemas/Dispute" } } } } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/appointments:
    get:
      operationId: listAppointments
      summary: List all of a customer's appointments, on one page
      tags: [list_appointments]
      parameters: [$ref: "#/components/parameters/CustomerId", $ref: "#/components/parameters/Actor"]
      responses:
        "200":
          description: The appointments
          content: { application/json: { schema: { type: object, required: [data], properties: { data: { type: array, items: { $ref: "#/components/schemas/Appointment" } } } } } }
        default: { $ref: "#/components/responses/Error" }
    post:
      operationId: bookAppointment
      summary: Book an appointment
      description: There is no look-up for this write. If its reply is lost, it is sent again with the same key.
      tags: [book_appointment]
      parameters: [$ref: "#/components/parameters/Key", $ref: "#/components/parameters/Actor"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [customer_id, starts_at, topic]
              properties:
                customer_id: { type: string }
                starts_at: { type: string, format: date-time }
                topic: { type: string, enum: [accounts, loans, savings] }
      responses:
        "201":
          description: The appointment
          content: { application/json: { schema: { allOf: [$ref: "#/components/schemas/Appointment", properties: { status: { const: booked } }] } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/appointments/{id}:
    get:
      operationId: getAppointment
      summary: Read an appointment, to learn whose it is and when
      tags: [cancel_appointment]
      parameters: [$ref: "#/components/parameters/Id", $ref: "#/components/parameters/Actor"]
      responses:
        "200": { description: The appointment, content: { application/json: { schema: { $ref: "#/components/schemas/Appointment" } } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/appointments/{id}/cancel:
    post:
      operationId: cancelAppointment
      summary: Cancel an appointment
      description: |
        Refuse with the code `already_cancelled` if it was cancelled under another key. There is no look-up for this
        write. If its reply is lost, it is sent again with the same key.
      tags: [cancel_appointment]
      parameters: [$ref: "#/components/parameters/Id", $ref: "#/components/parameters/Key", $ref: "#/components/parameters/Actor"]
      responses:
        "200":
          description: The appointment
          content: { application/json: { schema: { allOf: [$ref: "#/components/schemas/Appointment", properties: { status: { const: cancelled } }] } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/document-requests:
    get:
      operationId: listDocumentRequests
      summary: List all the documents that you have asked a customer for, on one page
      tags: [list_document_requests]
      parameters: [$ref: "#/components/parameters/CustomerId", $ref: "#/components/parameters/Actor"]
      responses:
        "200":
          description: The requests
          content: { application/json: { schema: { type: object, required: [data], properties: { data: { type: array, items: { $ref: "#/components/schemas/DocumentRequest" } } } } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/document-requests/{id}:
    get:
      operationId: getDocumentRequest
      summary: Read a request, to learn whose it is and what it asks for
      tags: [upload_document]
      parameters: [$ref: "#/components/parameters/Id", $ref: "#/components/parameters/Actor"]
      responses:
        "200": { description: The request, content: { application/json: { schema: { $ref: "#/components/schemas/DocumentRequest" } } } }
        default: { $ref: "#/components/responses/Error" }
  /v1/documents:
    post:
      operationId: uploadDocument
      summary: Accept a file of up to 5,000,000 bytes
      description: Refuse with the code `not_needed` if the request needs nothing more. A file is never sent twice.
      tags: [upload_document]
      parameters: [$ref: "#/components/parameters/Key", $ref: "#/components/parameters/Actor"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [request_id, media_type, data]
              properties:
                request_id: { type: string }
                media_type: { type: string, enum: [application/pdf, image/jpeg, image/png] }
                data: { type: string, contentEncoding: base64 }
      responses:
        "201": { description: The document, content: { application/json: { schema: { $ref: "#/components/schemas/Document" } } } }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: findDocument
      summary: Find a document by its key
      tags: [upload_document]
      parameters: [$ref: "#/components/parameters/KeyFilter", $ref: "#/components/parameters/Actor"]
      responses:
        "200":
          description: The document, or no row
          content: { application/json: { schema: { type: object, required: [data], properties: { data: { type: array, items: { $ref: "#/components/schemas/Document" } } } } } }
        default: { $ref: "#/components/responses/Error" }

components:
  securitySchemes:
    serviceToken:
      type: http
      scheme: bearer
      description: The `token` of `[services.bank]`. Any other way that a service can authenticate will do as well.

  parameters:
    Id: { name: id, in: path, required: true, schema: { type: string }, description: Answer 404 if there is none. }
    CustomerId: { name: customer_id, in: query, required: true, schema: { type: string } }
    Key: { name: Idempotency-Key, in: header, required: true, schema: { $ref: "#/components/schemas/Key" } }
    KeyFilter: { name: idempotency_key, in: query, required: true, schema: { $ref: "#/components/schemas/Key" } }
    KeyFilterIfAny: { name: idempotency_key, in: query, schema: { $ref: "#/components/schemas/Key" } }
    Actor: { name: Procura-Actor, in: header, required: true, schema: { $ref: "#/components/schemas/Actor" } }
    ActorIfAny: { name: Procura-Actor, in: header, schema: { $ref: "#/components/schemas/Actor" } }

  responses:
    Error:
      description: |
        A 4xx is a refusal, and a 5xx is an outage. A 401 means that the gateway's own credential was refused, except
        in a credential check. With 429 or 503, `Retry-After` holds back requests about that customer.
      headers:
        Retry-After: { schema: { type: integer }, description: Seconds. The gateway waits 300 at most. }
      content:
        application/json:
          schema:
            type: object
            required: [code]
            properties:
              code: { type: string, description: The agent is told the reason if the operation names this code. }
              message: { type: string, description: It never reaches an agent or a customer. }

  schemas:
    Amount: { type: integer, description: "In minor units, so 125050 is 1,250.50 USD." }
    PositiveAmount: { type: integer, minimum: 1, description: In minor units. }
    Currency: { type: string, pattern: "^[A-Z]{3}$", description: An ISO 4217 code. Every write is in the catalog's `currency`. }
    Rail: { type: string, enum: [ach, wire] }
    Key: { type: string, pattern: "^op_[0-9a-f]{32}$", description: "At 35 characters, it fits an ISO 20022 `EndToEndId`." }
    Actor:
      type: string
      description: |
        Says who acts for whom. You may ignore it. It is an ES256 JWT of type `procura-actor+jwt`, signed by a key at
        the gateway's `/.well-known/jwks.json`.
      contentMediaType: application/jwt
      contentSchema:
        type: object
        required: [iss, aud, sub, iat, exp]
        properties:
          iss: { type: string, description: The gateway's `public_url`. }
          aud: { type: string, description: The service's `url`. }
          sub: { type: string, description: The customer's id. }
          act:
            type: object
            description: The agent. This and `grant` are absent when the gateway reads for the customer's own page.
            required: [sub, tier]
            properties:
              sub: { type: string, description: The agent's client id. }
              tier: { type: string, enum: [anonymous, domain, verified] }
              operator: { type: [string, "null"], description: "The company behind the agent, once you have verified it." }
              lei: { type: [string, "null"] }
          grant: { type: string }
          iat: { type: integer }
          exp: { type: integer, description: At most 60 seconds after the request was sent. }
    SignedIn: { type: object, required: [customer_id], properties: { customer_id: { type: string } } }
    Customer:
      type: object
      required: [name, status, owner_ids]
      properties:
        name: { type: string }
        status: { type: string, examples: [active, frozen], description: Any but `active` stops all the customer's agents. }
        owner_ids: { type: array, items: { type: string }, description: "The ids under which they own accounts, joint ones included." }
        given_name: { type: string, description: "An identity proof must match this, `family_name` and `birth_date`." }
        family_name: { type: string }
        birth_date: { type: string, format: date }
    Account:
      type: object
      required: [id, owner_id, name, kind, status, balance, currency]
      properties:
        id: { type: string }
        owner_id: { type: string }
        name: { type: string }
        kind: { type: string, examples: [checking, savings] }
        status: { type: string, examples: [open, closed], description: Only an `open` account can be shared or used. }
        balance: { $ref: "#/components/schemas/Amount" }
        currency: { $ref: "#/components/schemas/Currency" }
    Product:
      type: object
      required: [id, name, kind, rate]
      properties:
        id: { type: string }
        name: { type: string }
        kind: { type: string, examples: [checking, savings, mortgage] }
        rate: { type: string, examples: ["3.75"], description: "Yearly, in percent." }
    Transaction:
      type: object
      required: [id, account_id, amount, currency, description, posted_at]
      properties:
        id: { type: string }
        account_id: { type: string }
        amount: { $ref: "#/components/schemas/Amount", description: Negative if money left the account. }
        currency: { $ref: "#/components/schemas/Currency" }
        description: { type: string }
        category: { type: string, examples: [groceries, utilities] }
        posted_at: { type: string, format: date-time }
    Payee:
      type: object
      required: [id, customer_id, name, account_number]
      properties:
        id: { type: string }
        customer_id: { type: string }
        name: { type: string }
        account_number: { type: string, description: Only its last four characters are shown. }
        idempotency_key: { type: [string, "null"], description: The key under which it was added. }
    NewPayee:
      type: object
      additionalProperties: false
      required: [customer_id, name, account_number, routing_number]
      properties:
        customer_id: { type: string }
        name: { type: string, maxLength: 60, description: "An agent wrote this, so escape it for your core." }
        account_number: { type: string, pattern: "^[0-9]{4,17}$" }
        routing_number: { type: string, pattern: "^[0-9]{9}$" }
    ScheduledPayment:
      type: object
      required: [id, status, account_id, payee_name, amount, currency, frequency, next_payment_on, payments_left, idempotency_key]
      properties:
        id: { type: string }
        status:
          type: string
          enum: [scheduled, completed, stopped, cancelled, failed]
          description: |
            `cancelled` and `failed` mean that none of its payments was made. A schedule that ends early after one was
            made is `stopped`.
        account_id: { type: string }
        payee_name: { type: string }
        amount: { $ref: "#/components/schemas/PositiveAmount", description: One payment. }
        currency: { $ref: "#/components/schemas/Currency" }
        frequency: { type: [string, "null"], examples: [weekly, monthly] }
        next_payment_on: { type: [string, "null"], format: date }
        payments_left: { type: integer }
        idempotency_key: { type: [string, "null"], description: Null if the customer set it up without an agent. }
    Payment:
      type: object
      required: [id, status, amount, fee, currency, idempotency_key]
      properties:
        id: { type: string }
        status:
          type: string
          enum: [submitted, sent, settled, rejected, failed, returned]
          description: |
            `submitted` and `sent` are pending. `rejected` and `failed` mean that no money moved. `returned` means that
            it moved and came back. Any other status leaves the outcome unknown.
        amount: { $ref: "#/components/schemas/PositiveAmount", description: "What you took, without the fee." }
        fee: { $ref: "#/components/schemas/Amount" }
        currency: { $ref: "#/components/schemas/Currency" }
        idempotency_key: { $ref: "#/components/schemas/Key" }
    Transfer:
      type: object
      required: [id, status, amount, currency, idempotency_key]
      properties:
        id: { type: string }
        status: { type: string, enum: [completed] }
        amount: { $ref: "#/components/schemas/PositiveAmount" }
        currency: { $ref: "#/components/schemas/Currency" }
        idempotency_key: { $ref: "#/components/schemas/Key" }
    Plan:
      type: object
      required: [id, status, amount, currency, instalments, instalments_paid, idempotency_key]
      properties:
        id: { type: string }
        status: { type: string, enum: [active, completed, stopped], description: A plan that has `stopped` makes no more payments. }
        amount: { $ref: "#/components/schemas/PositiveAmount", description: One instalment. }
        currency: { $ref: "#/components/schemas/Currency" }
        instalments: { type: integer }
        instalments_paid: { type: integer }
        next_payment_on: { type: [string, "null"], format: date }
        idempotency_key: { $ref: "#/components/schemas/Key" }
    Opening:
      type: object
      required: [id, status, account_id, idempotency_key]
      properties:
        id: { type: string }
        status: { type: string, enum: [opened] }
        account_id: { type: string, description: The new account. }
        idempotency_key: { $ref: "#/components/schemas/Key" }
    Applicant:
      type: object
      description: |
        The names, the birth date and `document` come from a credential that the gateway has verified. The applicant
        typed the rest, and only its form has been checked, so verify it and escape it for your core.
      additionalProperties: false
      required: [given_name, family_name, birth_date, document, tax_number, address]
      properties:
        given_name: { type: string }
        family_name: { type: string }
        birth_date: { type: string, format: date }
        document:
          type: object
          additionalProperties: false
          required: [type, number, issuer]
          properties: { type: { type: string }, number: { type: string }, issuer: { type: string } }
        tax_number: { type: string, pattern: "^[0-9]{9}$" }
        address:
          type: object
          additionalProperties: false
          required: [street, city, state, zip]
          properties:
            street: { type: string }
            city: { type: string }
            state: { type: string }
            zip: { type: string, pattern: "^[0-9]{5}([0-9]{4})?$" }
    Onboarding:
      type: object
      required: [id, status, customer_id, product_id, idempotency_key]
      properties:
        id: { type: string }
        status: { type: string, enum: [opened] }
        customer_id: { type: string, description: "The new customer's id, as their login will give it." }
        product_id: { type: string, description: The new account. }
        idempotency_key: { $ref: "#/components/schemas/Key" }
    Dispute:
      type: object
      required: [id, status, filed_at, idempotency_key]
      properties:
        id: { type: string }
        status: { type: string, enum: [under_review], description: "This says that it was filed, so keep it after the dispute is decided." }
        filed_at: { type: string, format: date-time }
        idempotency_key: { $ref: "#/components/schemas/Key" }
    Appointment:
      type: object
      required: [id, customer_id, starts_at, topic, status]
      properties:
        id: { type: string }
        customer_id: { type: string }
        starts_at: { type: string, format: date-time }
        topic: { type: string }
        status: { type: string, enum: [booked, cancelled] }
    DocumentRequest:
      type: object
      required: [id, customer_id, name, status]
      properties:
        id: { type: string }
        customer_id: { type: string }
        name: { type: string, description: "What you have asked for, in words for the customer." }
        status: { type: string, examples: [open, received, cleared] }
    Document:
      type: object
      required: [id, status, sha256, idempotency_key]
      properties:
        id: { type: string }
        status: { type: string, enum: [received] }
        sha256: { type: string, pattern: "^[0-9a-f]{64}$", description: The file's hash. }
        idempotency_key: { $ref: "#/components/schemas/Key" }
