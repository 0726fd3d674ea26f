// Conversations (PAP section 8). A name that starts with an id is the validator's check.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { Webhook } from "standardwebhooks";

import { send } from "./support/agent.js";
import { look } from "./support/look.js";
import { typeScriptClient, V1 } from "./support/mcp-clients.js";
import { assertChallenged, assertRefused, Conversation, ok } from "./support/pap-agent.js";
import { randomId, request, saying, startCompany } from "./support/pap-agent.js";
import { listen, scratchDir, until } from "./support/servers.js";

const standard = await startCompany();
const { sandbox, arrive, beside } = standard;
const backOfficePort = (url) => Number(new URL(url).port) + 2;

// Most tests use a gateway whose assistant is the test itself, so nothing is said unless the test says it.
const newSecret = () => `whsec_${randomBytes(32).toString("base64")}`;
const [secret, secretFile, received] = [newSecret(), join(scratchDir(), "secret"), []];
writeFileSync(secretFile, secret);
const receiver = await listen(async (request, response) => {
  received.push({ body: await text(request), headers: request.headers });
  response.writeHead(204).end();
});
const DESCRIPTION = "Answers questions about cards";
const { company, newAgent } = await beside((config) => {
  const token = (name) => ({ file: `secrets/${name}-token` });
  const api = {
    assistant: { role: "support", token: token("assistant") },
    viewer: { role: "viewer", token: token("viewer") },
  };
  config.back_office = { listen: `127.0.0.1:${backOfficePort(config.public_url)}`, api };
  const webhook = { url: `http://127.0.0.1:${receiver}/conversations`, secret: { file: secretFile } };
  config.conversations = { description: DESCRIPTION, assistant: true, webhook };
});

/** A turn of the bank's, by the back office's API. */
function answer({ id }, turn, caller = "assistant") {
  const token = readFileSync(join(sandbox.dir, `secrets/${caller}-token`), "utf8");
  const body = { conversation: id, author: "agent", ...turn };
  return send(`https://localhost:${backOfficePort(company.url)}/api/answer`, { token, body });
}

const webhooksOf = ({ id }) =>
  received
    .map(({ body, headers }) => new Webhook(secret).verify(body, headers))
    .filter(({ data }) => data.conversation_id === id);

const agent = await newAgent();
const session = await agent.session();
const customers = { one: await arrive("cust-1001"), two: await arrive("cust-1002") };
const start = (body) => Conversation.start(session, body);

const ID = /^[\w-]{1,256}$/;
const NEW = { handoff: "none", responder: "agent", closed: false };
const stateOf = ({ handoff, responder, closed }) => ({ handoff, responder, closed });
const ofType = (events, wanted) => events.filter(({ type }) => type === wanted);
const messagesOf = (events) => ofType(events, "message").map(({ message }) => message);
const eventsOf = async (conversation) => ok(await conversation.read()).events;
const textsOf = async (conversation) => messagesOf(await eventsOf(conversation)).map(({ text }) => text);
const statesOf = async (conversation) => ofType(await eventsOf(conversation), "state").map(stateOf);
const assertInvalid = (reply) => assertRefused(reply, 400, "invalid_request");
const assertNotFound = (reply) => assertRefused(reply, 404, "conversation_not_found");
const assertClosed = (reply) => assertRefused(reply, 409, "conversation_closed");
const assertConflict = (reply) => assertRefused(reply, 409, "request_id_conflict");
const assertAccepted = ({ status, body }, { id }) =>
  assert.deepEqual([status, body], [202, { conversation_id: id }]);

/** The reply to each kind of request on a conversation. */
const everyRequest = async (conversation) => [
  await conversation.read(),
  await conversation.say("Me again."),
  await conversation.post("handoff"),
  await conversation.post("handoff/cancel"),
  await conversation.post("close"),
];

async function closed() {
  const conversation = await start();
  ok(await conversation.post("close"));
  return conversation;
}

const directly = ({ id }) => ({
  parent_conversation_id: id,
  ...saying("This is the customer.", { author: { type: "human" } }),
});

test("a conversation starts signed out, signs in, reaches a person and closes, across two nodes", async () => {
  const nodes = [sandbox.url, await standard.secondNode()];
  const agent = await standard.newAgent();
  const alternate = () => ({ node: nodes.reverse()[0] });
  const talk = await Conversation.start(await agent.session(), saying("What is the balance?"), alternate);

  const [need] = ofType((await talk.catchUp()).events, "authorization");
  assert.deepEqual([need.error, need.scope], ["insufficient_scope", "accounts:read"]);
  assert.doesNotMatch((await textsOf(talk)).join(), /USD/);
  await agent.signIn(await arrive(), { scope: need.scope });
  assertAccepted(await talk.say("I have signed in. What is the balance?"), talk);
  const told = messagesOf((await talk.catchUp()).events).at(-1);
  assert.deepEqual([told.role, told.author.type], ["company", "agent"]);
  assert.match(told.text, /\d\.\d\d USD/);

  const MARKUP = "<img src=x onerror=alert(1)>";
  ok(
    await talk.say(`My user disputes a fee. ${MARKUP}`, {
      data: { fee: "12.00" },
      context: { locale: "en-US" },
    }),
  );
  await talk.catchUp();
  assertAccepted(await talk.post("handoff"), talk);
  assert.deepEqual(stateOf(await talk.catchUp()), { ...NEW, handoff: "pending" });

  const staff = await arrive("support");
  await staff.open(`https://localhost:${backOfficePort(sandbox.url)}/conversations`);
  await look(staff.page, "staff-conversations");
  await staff.open(await staff.page.locator(`a[href$="${talk.id}"]`).evaluate(({ href }) => href));
  assert.match(await staff.text(), /cust-1001[^]*What is the balance\?/);
  assert.ok((await staff.text()).includes(MARKUP));
  await look(staff.page, "staff-conversation");
  await staff.press("Send");
  assert.equal(await staff.page.getByLabel("Your message").getAttribute("aria-invalid"), "true");
  await look(staff.page, "staff-conversation-refused");

  const held = talk.read({ cursor: talk.cursor, wait: 20, node: nodes.find((node) => node !== sandbox.url) });
  await staff.page.getByLabel("Your message").fill("I have refunded the fee.");
  await staff.page.getByLabel("Your first name").fill("Alex");
  await staff.press("Send");
  const joined = ok(await held);
  assert.deepEqual(stateOf(joined), { ...NEW, responder: "human" });
  const [{ author, text }] = messagesOf(joined.events);
  assert.deepEqual([author.type, author.name, text], ["human", "Alex", "I have refunded the fee."]);

  ok(await talk.say("Thank you!", { author: { type: "human" } }));
  assertAccepted(await talk.post("close"), talk);
  assert.deepEqual(stateOf(await talk.catchUp()), { handoff: "none", responder: "human", closed: true });
  assert.deepEqual(await eventsOf(talk), await eventsOf(talk), "each node gives the same events");
  await staff.page.reload();
  assert.match(await staff.text(), /I have refunded the fee\.[^]*Thank you!/);
  assert.equal(await staff.sees("Send"), false);
  await look(staff.page, "staff-conversation-closed");
});

// 8.1, 8.2

test("the protocol's entry has an endpoint and a description", () => {
  const [{ type, endpoint, description }, ...others] = company.document.agent.protocols;
  assert.deepEqual(
    [type, new URL(endpoint).origin, description, others],
    ["poppy", company.url, DESCRIPTION, []],
  );
});

test("without the bank's configuration there are no conversations", async () => {
  const plain = await beside(() => {});
  assert.equal(plain.company.document.agent, undefined);
  const url = company.document.agent.protocols[0].endpoint.replace(company.url, plain.company.url);
  const stranger = await (await plain.newAgent()).session();
  assert.equal(
    (await stranger.send("POST", url, { body: { id: randomId(), ...saying("Hello.") } })).status,
    404,
  );
});

test("every request needs a Session header and a version", async () => {
  const talk = await start();
  for (const [name, error] of [
    ["poppy-session", "invalid_session"],
    ["poppy-version", "version_unsupported"],
  ]) {
    const options = () => ({ headers: { [name]: undefined } });
    const first = await session.converse("", saying("Hello."), options());
    for (const reply of [first, ...(await everyRequest(Object.assign(talk.in(session), { options })))])
      assertRefused(reply, 400, error);
  }
  const { endpoint } = company.document.agent.protocols[0];
  assert.equal((await request(`${endpoint}/${talk.id}/events`)).status, 400);
});

test("another session of the same user continues it, under any agent id or extensions", async () => {
  const talk = await start();
  const later = await agent.session({ operations: false, claims: { agent_id: "another-agent" } });
  assertAccepted(await talk.in(later).say("Me again."), talk);
  assert.deepEqual(await textsOf(talk.in(later)), ["Hello.", "Me again."]);
});

test("conversations.other-user: another user of the same agent finds nothing", async () => {
  const talk = await start();
  const other = await agent.session({ claims: { sub: randomId() } });
  (await everyRequest(talk.in(other))).forEach(assertNotFound);
  assert.equal((await eventsOf(talk)).length, 1);
});

test("another agent finds nothing, though it gives the same user id", async () => {
  const other = await (await newAgent()).session({ claims: { sub: agent.userId } });
  (await everyRequest((await start()).in(other))).forEach(assertNotFound);
});

test("conversations.not-found: an unknown id gets the same answer as another's", async () => {
  const talk = await start();
  const anothers = await talk.in(await agent.session({ claims: { sub: randomId() } })).read();
  for (const id of ["unknown", talk.id.slice(0, -4) + "AAAA"]) {
    const replies = await everyRequest(Object.assign(talk.in(session), { id }));
    replies.forEach(assertNotFound);
    assert.deepEqual(replies[0].body, anothers.body);
  }
});

test("once it has used an account, it needs a token for that account", async () => {
  const agent = await newAgent();
  const talk = await Conversation.start(await agent.session());
  await agent.signIn(customers.one);
  assertAccepted(await talk.say("I have signed in."), talk);

  const signedOut = Object.assign(talk.in(await agent.session()), { options: () => ({ tokens: undefined }) });
  for (const reply of await everyRequest(signedOut)) assertChallenged(reply, 401, /^(Bearer|DPoP)/);
  const otherUser = await agent.session({ claims: { sub: randomId() } });
  assertNotFound(await talk.in(otherUser).read({ tokens: undefined }));
  assertNotFound(await talk.in(otherUser).read());
  const otherAgent = await (await newAgent()).signIn(customers.one);
  assertNotFound(await talk.in(await otherAgent.session({ claims: { sub: agent.userId } })).read());
  assert.deepEqual(await textsOf(talk.in(await agent.session())), ["Hello.", "I have signed in."]);

  await agent.signIn(customers.two);
  (await everyRequest(talk.in(await agent.session()))).forEach(assertNotFound);
});

test("conversations.invalid-request-id: other characters are refused", async () => {
  for (const id of ["a b", "a+b", "a=", "é", "", 7, null])
    assertInvalid(await session.converse("", { id, ...saying("Hello.") }));
});

test("conversations.request-id-boundaries: 1 to 256 characters", async () => {
  const talk = await start();
  for (const id of ["x", "x".repeat(256)])
    assertAccepted(await talk.post("messages", { id, ...saying("Hi.") }), talk);
  assertInvalid(await talk.post("messages", { id: "x".repeat(257), ...saying("Hi.") }));
});

test("conversations.missing-request-id: every POST needs one", async () => {
  const talk = await start();
  assertInvalid(await session.converse("", { id: undefined, ...saying("Hello.") }));
  assertInvalid(await talk.post("messages", { id: undefined, ...saying("Hello.") }));
  for (const name of ["handoff", "handoff/cancel", "close"])
    assertInvalid(await talk.post(name, { id: undefined }));
});

// 8.3

test("conversations.start: 201, with the id alone", async () => {
  const { status, body } = await session.converse("", saying("Hello."));
  assert.deepEqual([status, Object.keys(body)], [201, ["conversation_id"]]);
  assert.match(body.conversation_id, ID);
  assertInvalid(await session.converse("", {}));
});

test("conversations.follow-up: 202, with the id alone", async () => {
  const talk = await start();
  assertAccepted(await talk.say("And another thing."), talk);
});

test("conversations.retry-same-id: retries of the first message, from any session, start one conversation", async () => {
  const body = { id: randomId(), ...saying("Hello.") };
  const sessions = [session, session, await agent.session()];
  const replies = await Promise.all(sessions.map((each) => each.converse("", body)));
  for (const { status, body } of replies) assert.deepEqual([status, body], [201, replies[0].body]);
  const otherUser = await agent.session({ claims: { sub: randomId() } });
  assert.notEqual(ok(await otherUser.converse("", body)).conversation_id, replies[0].body.conversation_id);
});

test("conversations.retry-follow-up: a retry gets the first answer, even after a close", async () => {
  const [talk, body] = [await start(), { id: randomId(), ...saying("Again.") }];
  assertAccepted(await talk.post("messages", body), talk);
  ok(await talk.post("close"));
  assertAccepted(await talk.post("messages", body), talk);
});

test("conversations.retry-not-duplicated: a retry adds nothing, and may change its query", async () => {
  const [talk, body] = [await start(), { id: randomId(), ...saying("Again.") }];
  ok(await talk.post("messages", body));
  const { events } = ok(await talk.post("messages", body, { wait: 0 }));
  assert.deepEqual(
    messagesOf(events).map(({ text }) => text),
    ["Hello.", "Again."],
  );

  const handoff = { id: randomId() };
  ok(await talk.post("handoff", handoff));
  ok(await talk.post("handoff/cancel"));
  assertAccepted(await talk.post("handoff", handoff), talk);
  assert.equal(ok(await talk.read()).handoff, "none");
});

test("conversations.request-id-conflict: the same id with another body", async () => {
  const id = randomId();
  await start({ id, ...saying("Hello.") });
  assertConflict(await session.converse("", { id, ...saying("Goodbye.") }));
});

test("conversations.request-id-other-url: the same id and body at another path", async () => {
  const [talk, id] = [await start(), randomId()];
  ok(await talk.post("handoff", { id }));
  for (const name of ["handoff/cancel", "close"]) assertConflict(await talk.post(name, { id }));
});

test("conversations.request-id-other-conversation: an id is the user's, in all their conversations", async () => {
  const body = { id: randomId(), ...saying("Again.") };
  ok(await (await start()).post("messages", body));
  assertConflict(await (await start()).post("messages", body));
});

test("a POST with wait answers as a read does, and keeps its status", async () => {
  const first = await session.converse("", saying("Hello."), { wait: 0 });
  assert.deepEqual(
    [first.status, messagesOf(first.body.events)[0].text, first.body.working],
    [201, "Hello.", true],
  );
  const { conversation_id: id, cursor } = first.body;
  const next = await session.converse(`/${id}/handoff`, {}, { cursor, wait: 20 });
  assert.deepEqual([next.status, next.body.events.map(({ type }) => type)], [202, ["state"]]);
});

// 8.4

test("conversations.empty-message: a message needs content and an author", async () => {
  for (const message of [
    { author: { type: "agent" } },
    { text: "Hello." },
    { author: {}, text: "Hello." },
    "Hello.",
  ])
    assertInvalid(await session.converse("", { message }));
  for (const more of [{ text: 7 }, { data: [1] }, { context: "en-US" }])
    assertInvalid(await session.converse("", saying("Hello.", more)));
});

test("conversations.data-only: data is enough", async () => {
  const talk = await start(saying(undefined, { data: { cards: ["debit"] } }));
  assert.deepEqual(messagesOf(await eventsOf(talk))[0].data, { cards: ["debit"] });
});

test("conversations.context-only: context is enough, and is recorded", async () => {
  const talk = await start(saying(undefined, { context: { user_available: false } }));
  assert.deepEqual(messagesOf(await eventsOf(talk))[0].context, { user_available: false });
});

test("an unknown extension's content is enough, and none is sent back", async () => {
  const talk = await start(saying(undefined, { extensions: { "example.com/mood": { mood: "calm" } } }));
  ok(await answer(talk, { text: "Hello." }));
  const messages = messagesOf(await eventsOf(talk));
  assert.deepEqual(
    messages.map(({ role }) => role),
    ["user", "company"],
  );
  assert.equal(messages[1].extensions, undefined);
});

test("the bank's assistant gets each message by a signed webhook, with the context so far", async () => {
  const context = { locale: "en-US", time_zone: "America/Los_Angeles", user_available: true };
  const talk = await start(saying("Hello.", { context }));
  ok(await talk.say("They have left.", { context: { user_available: false, time_zone: null } }));
  const isSecond = ({ data }) => messagesOf(data.events).some(({ text }) => text === "They have left.");
  const { type, data } = await until("the webhook", () => webhooksOf(talk).find(isSecond));
  assert.deepEqual([type, data.client_id, data.customer_id], ["conversation.message", agent.id, null]);
  assert.deepEqual(data.context, { locale: "en-US", user_available: false });

  const { body, headers } = received.find(({ body }) => body.includes("They have left."));
  assert.throws(() => new Webhook(newSecret()).verify(body, headers));
  assert.throws(() => new Webhook(secret).verify(body.replace("left", "come"), headers));
});

test("an agent cannot set a message's id or role, or name its author", async () => {
  const [id, author] = [randomId(), { type: "human", id: "staff-1", name: "The bank", image: company.url }];
  const talk = await start({ id, ...saying("Hello.", { id: "mine", role: "company", author, unknown: 1 }) });
  const [message] = messagesOf(await eventsOf(talk));
  assert.deepEqual([message.id, message.role, message.author], [id, "user", { type: "human" }]);
});

test("an unknown type of author is never taken for a person", async () => {
  const talk = await start(saying("Hello.", { author: { type: "delegate" } }));
  assert.equal(messagesOf(await eventsOf(talk))[0].author.type, "agent");
});

test("each of the bank's messages says who wrote it, and a person's has no as_of_request", async () => {
  const as_of_request = randomId();
  const talk = await start({ id: as_of_request, ...saying("Hello.") });
  assert.equal((await answer(talk, { text: "Who am I?", author: undefined })).status, 400);
  assert.equal((await answer(talk, { text: "I may only look." }, "viewer")).status, 403);
  ok(await answer(talk, { text: "I am an AI.", as_of_request }));
  ok(await answer(talk, { text: "I am Alex.", author: "human", name: "Alex", as_of_request }));
  const [, ai, person] = messagesOf(await eventsOf(talk));
  assert.deepEqual([ai.role, ai.author, ai.as_of_request], ["company", { type: "agent" }, as_of_request]);
  assert.deepEqual([person.role, person.author], ["company", { type: "human", name: "Alex" }]);
  assert.deepEqual(
    [person.as_of_request, person.as_of_cursor, person.context],
    [undefined, undefined, undefined],
  );
  for (const { id } of [ai, person]) assert.match(id, ID);
});

test("a token or a one-time code is kept out, from either side", async () => {
  const talk = await start();
  const { access_token } = await (await (await newAgent()).signIn(customers.one)).tokenFor();
  for (const secret of [`Use ${access_token}`, "The one-time code is 493817."]) {
    assertInvalid(await talk.say(secret));
    assert.equal((await answer(talk, { text: secret })).status, 400);
  }
  assert.deepEqual(await textsOf(talk), ["Hello."]);
});

// 8.5 to 8.7

test("conversations.events-read: a read has every field, with events or without", async () => {
  const talk = await start();
  const { events, cursor, ...rest } = ok(await talk.read());
  assert.deepEqual(rest, { conversation_id: talk.id, has_more: false, working: true, ...NEW });
  assert.equal(cursor, events.at(-1).id);
  assert.deepEqual(ok(await talk.read({ cursor })), { events: [], cursor, ...rest });
});

test("conversations.events-schema: each event has an id, a type and a time", async () => {
  const talk = await start();
  const turn = {
    text: "One moment.",
    needs_scope: "accounts:read",
    ask_for_user: "To confirm.",
    close: true,
  };
  ok(await answer(talk, turn));
  const events = await eventsOf(talk);
  const fields = events.map(({ id, type, created_at, ...rest }) => {
    assert.match(id, ID);
    assert.match(created_at, /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$/);
    return [type, ...Object.keys(rest).sort()].join(" ");
  });
  const others = ["authorization error scope", "user_requested reason", "state closed handoff responder"];
  assert.deepEqual(fields, ["message message", "message message", ...others]);
});

test("conversations.user-message-recorded: with the role user and the request's id", async () => {
  const id = randomId();
  const [message] = messagesOf(await eventsOf(await start({ id, ...saying("Hello.") })));
  assert.deepEqual([message.id, message.role], [id, "user"]);
});

test("conversations.message-preserved: a message is recorded as it was sent", async () => {
  const talk = await start();
  const { cursor } = ok(await talk.read());
  const more = {
    data: { seats: [{ row: 14 }] },
    context: { locale: "fr-CA", units: null },
    as_of_cursor: cursor,
  };
  const body = { id: randomId(), ...saying("Deux lignes,\n« ça » va 🙂", more) };
  const { events } = ok(await talk.post("messages", body, { cursor, wait: 0 }));
  assert.deepEqual(messagesOf(events), [{ id: body.id, role: "user", ...body.message }]);
});

test("conversations.event-order: a long conversation comes in order, page by page", async () => {
  const agent = await (await newAgent()).signIn(customers.one);
  const talk = await Conversation.start(await agent.session());
  const said = ["Hello."];
  while (!ok(await talk.read()).has_more) {
    for (let count = 0; count < 10; count++) {
      said.push(`Part ${said.length}`);
      ok(await talk.say(said.at(-1)));
    }
  }
  ok(await talk.post("close"));
  const { events } = await talk.catchUp();
  assert.deepEqual(
    messagesOf(events).map(({ text }) => text),
    said,
  );
  assert.equal(new Set(events.map(({ id }) => id)).size, events.length);
});

test("conversations.cursor: each event's id is a cursor", async () => {
  const talk = await start();
  for (const text of ["Two.", "Three."]) ok(await talk.say(text));
  const all = await eventsOf(talk);
  for (const [index, { id }] of all.entries()) {
    const { events, cursor } = ok(await talk.read({ cursor: id }));
    assert.deepEqual([events, cursor], [all.slice(index + 1), all.at(-1).id]);
  }
});

test("conversations.unknown-cursor: it is refused, and a POST that has it adds nothing", async () => {
  const talk = await start();
  assertRefused(await talk.read({ cursor: "unknown" }), 400, "invalid_cursor");
  assertRefused(
    await talk.post("messages", saying("Hi."), { cursor: "unknown", wait: 0 }),
    400,
    "invalid_cursor",
  );
  assert.deepEqual(await textsOf(talk), ["Hello."]);
});

test("conversations.cursor-other-conversation: another conversation's cursor is refused", async () => {
  const { cursor } = ok(await (await start()).read());
  assertRefused(await (await start()).read({ cursor }), 400, "invalid_cursor");
});

test("conversations.wait: a read that times out has no events", async () => {
  const talk = await start();
  const { cursor } = ok(await talk.read());
  const page = ok(await talk.read({ cursor, wait: 1 }));
  assert.deepEqual([page.events, page.cursor], [[], cursor]);
});

test("a wait above the cap is held until there is an event", async () => {
  const talk = await start();
  const held = talk.read({ cursor: ok(await talk.read()).cursor, wait: "9".repeat(30) });
  await until("the webhook", () => webhooksOf(talk)[0]);
  ok(await answer(talk, { text: "Good morning." }));
  assert.equal(messagesOf(ok(await held).events)[0].text, "Good morning.");
});

test("conversations.invalid-wait: it must be a whole number", async () => {
  const talk = await start();
  for (const wait of ["1.5", "-1", "soon", "1e3"]) {
    assertInvalid(await talk.read({ wait }));
    assertInvalid(await talk.post("messages", saying("Hi."), { wait }));
  }
});

test("conversations.sse: a read that asks for a stream gets JSON as usual", async () => {
  const talk = await start();
  assert.deepEqual(ok(await talk.read({ headers: { accept: "text/event-stream" } })), ok(await talk.read()));
});

test("conversations.working-settles: working lasts until the latest message has its whole reply", async () => {
  const [first, second] = [randomId(), randomId()];
  const talk = await start({ id: first, ...saying("Hello.") });
  ok(await talk.post("messages", { id: second, ...saying("And another thing.") }));
  for (const [turn, working] of [
    [{ as_of_request: first }, true],
    [{ as_of_request: second, more: true }, true],
    [{ as_of_request: second }, false],
  ]) {
    ok(await answer(talk, { text: "An answer.", ...turn }));
    assert.equal(ok(await talk.read()).working, working, JSON.stringify(turn));
  }
  assert.deepEqual(await statesOf(talk), []);
});

// 8.9

test("conversations.state-events: a handoff, a person and a close each add one", async () => {
  const talk = await start();
  assertAccepted(await talk.post("handoff"), talk);
  ok(await answer(talk, { text: "Hello, this is Alex.", author: "human" }));
  ok(await talk.post("close"));
  const person = { ...NEW, responder: "human" };
  assert.deepEqual(await statesOf(talk), [
    { ...NEW, handoff: "pending" },
    person,
    { ...person, closed: true },
  ]);
});

test("a handoff changes nothing while one is pending, or once a person has joined", async () => {
  const talk = await start();
  for (let count = 0; count < 2; count++) assertAccepted(await talk.post("handoff"), talk);
  ok(await talk.say("It is about a fee."));
  ok(await answer(talk, { text: "I can help meanwhile." }));
  assert.deepEqual(stateOf(ok(await talk.read())), { ...NEW, handoff: "pending" });
  ok(await answer(talk, { text: "Hello, this is Alex.", author: "human" }));
  for (const name of ["handoff", "handoff/cancel"]) assertAccepted(await talk.post(name), talk);
  assert.deepEqual(await statesOf(talk), [
    { ...NEW, handoff: "pending" },
    { ...NEW, responder: "human" },
  ]);
});

test("the assistant can ask for a person, and says why if none comes", async () => {
  const talk = await start();
  ok(await answer(talk, { hand_to: "person" }));
  assert.equal((await answer(talk, { hand_to: "assistant" })).status, 400);
  ok(await answer(talk, { hand_to: "assistant", text: "Nobody is in until Monday." }));
  assert.deepEqual(await statesOf(talk), [{ ...NEW, handoff: "pending" }, NEW]);
  assert.equal((await textsOf(talk)).at(-1), "Nobody is in until Monday.");
});

test("a cancel ends a pending handoff", async () => {
  const talk = await start();
  for (const name of ["handoff", "handoff/cancel"]) assertAccepted(await talk.post(name), talk);
  assert.deepEqual(await statesOf(talk), [{ ...NEW, handoff: "pending" }, NEW]);
});

test("conversations.cancel-without-handoff: it changes nothing", async () => {
  const talk = await start();
  const before = ok(await talk.read());
  assertAccepted(await talk.post("handoff/cancel"), talk);
  assert.deepEqual(ok(await talk.read()), before);
});

// 8.10

test("while a Direct Conversation is open, its parent can only be read or closed", async () => {
  const parent = await start();
  const direct = await start(directly(parent));
  assert.deepEqual(await textsOf(direct), ["This is the customer."]);
  for (const reply of [
    await parent.say("Hello?"),
    await parent.post("handoff"),
    await parent.post("handoff/cancel"),
    await session.converse("", directly(parent)),
  ]) {
    assertRefused(reply, 409, "direct_conversation_open");
    assert.equal(reply.body.conversation_id, direct.id);
  }
  ok(await answer(direct, { text: "Goodbye.", close: true }));
  assertAccepted(await parent.say("Me again."), parent);
  const second = await start(directly(parent));
  ok(await parent.post("close"));
  assert.equal(ok(await second.read()).closed, true);

  const links = (await eventsOf(parent)).filter(({ type }) => type.startsWith("direct_"));
  assert.deepEqual(
    links.map(({ type, conversation_id }) => [type, conversation_id]),
    [direct, second].flatMap(({ id }) => [
      ["direct_opened", id],
      ["direct_closed", id],
    ]),
  );
});

test("conversations.direct-unknown-parent: the parent must exist, and be the same owner's", async () => {
  assertNotFound(await session.converse("", directly({ id: "unknown" })));
  const otherUser = await agent.session({ claims: { sub: randomId() } });
  assertNotFound(await otherUser.converse("", directly(await start())));
});

test("conversations.direct-closed-parent: the parent must be open", async () =>
  assertClosed(await session.converse("", directly(await closed()))));

test("a Direct Conversation cannot be a parent", async () =>
  assertInvalid(await session.converse("", directly(await start(directly(await start()))))));

/** A conversation in which the bank has asked for the user, and the body that accepts. */
async function invited(owner = session) {
  const parent = await Conversation.start(owner);
  ok(await answer(parent, { ask_for_user: "A specialist would like a word." }));
  const [{ id, reason }] = ofType(await eventsOf(parent), "user_requested");
  assert.equal(reason, "A specialist would like a word.");
  return { parent, acceptance: { parent_conversation_id: parent.id, user_requested_event_id: id } };
}

test("an accepted invitation lets the bank speak first, in one Direct Conversation for good", async () => {
  const { parent, acceptance } = await invited();
  assert.deepEqual(await statesOf(parent), []);
  const direct = await start(acceptance);
  const opened = ok(await direct.read());
  assert.deepEqual([messagesOf(opened.events), opened.working], [[], true]);
  const { data } = await until("the webhook", () => webhooksOf(direct)[0]);
  assert.equal(data.parent_conversation_id, parent.id);
  ok(await answer(direct, { text: "Hello, this is Alex.", author: "human" }));
  assert.equal(ok(await direct.read()).working, false);

  assert.equal((await start({ ...acceptance, ...saying("Hello?") })).id, direct.id);
  for (const each of [direct, parent]) {
    ok(await each.post("close"));
    assert.equal((await start(acceptance)).id, direct.id);
  }
  assert.deepEqual(await textsOf(direct), ["Hello, this is Alex."]);
});

test("an acceptance must name an invitation in that parent", async () => {
  const [{ parent, acceptance }, other] = [await invited(), await invited()];
  const [message] = await eventsOf(parent);
  for (const id of [message.id, other.acceptance.user_requested_event_id, "unknown", undefined])
    assertInvalid(await session.converse("", { ...acceptance, user_requested_event_id: id }));
  assertInvalid(await session.converse("", { ...acceptance, parent_conversation_id: undefined }));
});

test("a repeated acceptance is checked against the owner of both conversations", async () => {
  const agent = await newAgent();
  const { acceptance } = await invited(await agent.session());
  const direct = await Conversation.start(await agent.session(), acceptance);
  assertNotFound(await session.converse("", acceptance));
  await agent.signIn(customers.one);
  ok(await direct.say("I have signed in."));
  const signedOut = await (await agent.session()).converse("", acceptance, { tokens: undefined });
  assertChallenged(signedOut, 401, /^(Bearer|DPoP)/);
  await agent.signIn(customers.two);
  assertNotFound(await (await agent.session()).converse("", acceptance));
});

// 8.11

test("the bank cannot draw on a scope that the token lacks, and asks for it by an event", async () => {
  const agent = await (await newAgent()).signIn(customers.one, { scope: "appointments:read" });
  const talk = await Conversation.start(await agent.session());
  const balance = { text: "There is 12.00 USD.", scope: "accounts:read" };
  assert.equal((await answer(talk, balance)).status, 400);
  ok(await answer(talk, { needs_scope: "accounts:read" }));
  const asked = await talk.catchUp();
  const [{ error, scope }] = ofType(asked.events, "authorization");
  assert.deepEqual([error, scope, asked.closed], ["insufficient_scope", "accounts:read", false]);

  await agent.signIn(customers.one, { scope: "appointments:read accounts:read" });
  ok(await talk.say("I have signed in again."));
  ok(await answer(talk, balance));
  assert.equal((await textsOf(talk)).at(-1), balance.text);
});

test("after a sign-out the conversation stays open, for a new sign-in", async () => {
  const agent = await (await newAgent()).signIn(customers.one);
  const talk = await Conversation.start(await agent.session());
  await agent.signOut();
  assertChallenged(await talk.say("Are you there?"), 401, /^(Bearer|DPoP)/);
  await agent.signIn(customers.one);
  assertAccepted(await talk.say("I am back."), talk);
  assert.deepEqual(await textsOf(talk), ["Hello.", "I am back."]);
});

test("a disconnect closes the conversation", async () => {
  const customer = await arrive("cust-1003");
  const talk = await Conversation.start(await (await (await newAgent()).signIn(customer)).session());
  await customer.disconnect(company);
  const { type } = await until("the webhook", () => webhooksOf(talk).find(({ data }) => data.closed));
  assert.equal(type, "conversation.updated");
  assertChallenged(await talk.read(), 401, /error="invalid_token"/);
});

// 8.12

test("conversations.close: 202, with the id alone", async () => {
  const talk = await start();
  assertAccepted(await talk.post("close"), talk);
});

test("a signed-out conversation that is full can still be closed", async () => {
  const talk = await start();
  for (let count = 1; count < 50; count++) ok(await talk.say("And another thing."));
  assertRefused(await talk.say("And another thing."), 403, "over_limit");
  assert.equal(ok(await talk.post("close", {}, { wait: 0 })).closed, true);
});

test("conversations.close-event: a close adds a state event, and ends a pending handoff", async () => {
  const talk = await start();
  for (const name of ["handoff", "close"]) ok(await talk.post(name));
  assert.deepEqual(await statesOf(talk), [
    { ...NEW, handoff: "pending" },
    { ...NEW, closed: true },
  ]);
});

test("conversations.closed-not-working: though the first message had no reply", async () =>
  assert.equal(ok(await (await closed()).read()).working, false));

test("conversations.close-again: it changes nothing", async () => {
  const talk = await closed();
  const before = ok(await talk.read());
  assertAccepted(await talk.post("close"), talk);
  assert.deepEqual(ok(await talk.read()), before);
});

test("conversations.closed-message: neither side can add a message", async () => {
  const talk = await closed();
  assertClosed(await talk.say("One more thing."));
  assert.equal((await answer(talk, { text: "One more thing." })).status, 400);
  assert.deepEqual(await textsOf(talk), ["Hello."]);
});

test("conversations.closed-handoff: it is refused", async () =>
  assertClosed(await (await closed()).post("handoff")));

test("conversations.closed-handoff-cancel: it is refused", async () =>
  assertClosed(await (await closed()).post("handoff/cancel")));

// The same, for an agent that speaks only MCP. The SDK checks each result against the tool's output schema.

test("an MCP client asks the assistant, asks for a person, and closes", async () => {
  const client = await typeScriptClient(V1, sandbox);
  await client.signIn(await (await arrive()).allow(client.signInUrl));
  const call = async (name, args) => {
    const { isError, structuredContent } = await client.call(name, args);
    assert.equal(isError, false, JSON.stringify(structuredContent));
    return structuredContent;
  };
  const { conversation_id, events, cursor } = await call("message_bank", { text: "What is my balance?" });
  assert.match(messagesOf(events).at(-1).text, /\d\.\d\d USD/);
  await call("message_bank", { conversation_id, person: "request", wait_seconds: 0 });
  const news = await call("read_conversation", { cursor });
  assert.deepEqual(
    [news.conversation_id, news.events.map(stateOf)],
    [conversation_id, [{ ...NEW, handoff: "pending" }]],
  );
  assert.equal((await call("message_bank", { conversation_id, close: true })).closed, true);
  const late = await client.call("message_bank", { conversation_id, text: "One more thing." });
  assert.deepEqual([late.isError, late.structuredContent.error], [true, "conversation_closed"]);
});
