openapi: 3.1.0
info: { title: Crédit Exemple, version: "1" }
servers:
  - url: https://api.credit.example/v2
paths:
  /accounts/{accountId}/entries:
    parameters:
      - { name: accountId, in: path, required: true, schema: { type: string } }
    get:
      operationId: listEntries
      tags: [Accounts]
      description: |
        Écritures récentes,
        newest first.
      parameters:
        - { name: cursor, in: query, schema: { type: string } }
        - { name: country, in: query, schema: { type: string, enum: [NO, SE] } }
      responses:
        200:
          description: A page
          headers:
            X-Next-Cursor: { schema: { type: string } }
          content:
            application/json:
              schema: { type: array, items: { $ref: "#/components/schemas/An%20entry" } }
  /transfers:
    post:
      operationId: createACHTransfer
      tags: [Payments]
      requestBody:
        content:
          application/json:
            schema:
              required: [amount, parties]
              properties:
                amount: { type: integer }
                idempotencyKey: { type: string }
                memo: { type: [string, "null"], maxLength: 80 }
                parties:
                  allOf:
                    - { required: [from], properties: { from: { type: string } } }
                    - { required: [to], properties: { to: { type: string } } }
      responses:
        201:
          description: Made
          content:
            application/json:
              schema: { $ref: "#/components/schemas/An%20entry" }
components:
  securitySchemes:
    key: { type: apiKey, in: header, name: X-Api-Key }
  schemas:
    An entry:
      type: object
      properties:
        id: { type: string }
        reversal: { $ref: "#/components/schemas/An%20entry" }
