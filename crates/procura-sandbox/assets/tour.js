// The start page's steps. Each has the agent do something, and says what came of it.

import { Client, random } from "./client.js";

/** @typedef {{ tone: "good" | "wait" | "stop", text: string, url?: string, operation?: string }} Outcome */
/**
 * @typedef {object} Memory It lasts as long as the tab.
 * @property {import("./client.js").Kept} kept
 * @property {Record<string, Outcome>} outcomes
 * @property {Record<string, string | undefined>} paid The latest operation of each step that was performed.
 * @property {import("./client.js").Exchange[]} exchanges
 */

const MAX_EXCHANGES = 60;
const PAYMENTS = ["pay_payee", "send_wire"];

/**
 * @param {string} selector
 * @param {ParentNode} [within]
 */
const find = (selector, within = document) => /** @type {HTMLElement} */ (within.querySelector(selector));

/** @type {Memory} */
const memory = JSON.parse(sessionStorage.getItem("agent") ?? "null") ?? { kept: {}, outcomes: {}, paid: {}, exchanges: [] };
const client = new Client(find("[data-mcp]").dataset.mcp ?? "", memory.kept, (exchange) => {
  memory.exchanges = [...memory.exchanges, exchange].slice(-MAX_EXCHANGES);
  showExchange(exchange);
});

/**
 * @param {string} tool
 * @param {object} [args]
 * @returns {Promise<any>} What it answers, unless that is a refusal with no link for the customer.
 */
async function ask(tool, args) {
  if (!memory.kept.tokens) throw new Error("Connect the agent first.");
  const answer = await client.call(tool, args);
  if (answer.error && !answer.approval && !answer.proof) {
    throw new Error(`Refused, with ${answer.error}. ${answer.error_description}`);
  }
  return answer;
}

/** @returns {Promise<Outcome>} */
async function read() {
  /** @type {{ data: Record<string, string>[] }} */
  const { data } = await ask("list_accounts");
  const balances = data.map(({ name, balance, currency }) => `${name}: ${balance} ${currency}.`);
  return { tone: "good", text: balances.join(" ") || "No account is shared with the agent." };
}

/**
 * @param {string} tool
 * @param {FormData} form
 * @returns {Promise<Outcome>}
 */
async function pay(tool, form) {
  const [[account], [payee]] = [(await ask("list_accounts")).data, (await ask("list_payees")).data];
  if (!account || !payee) throw new Error("That needs an account and a payee. Connect again as cust-1001 or cust-1002, and share an account.");
  const terms = { from_account: account.id, payee: payee.id, amount: String(form.get("amount")).trim() };
  const answer = await ask(tool, { ...terms, currency: account.currency, idempotency_key: random() });
  const waiting = answer.approval ?? answer.proof;
  if (!waiting) return heard(answer);
  const need = answer.proof ? "prove who you are, and sign" : "sign";
  const text = `${waiting.summary} Nothing moves until you ${need}.`;
  return { tone: "wait", text, url: waiting.url, operation: waiting.operation_id };
}

/**
 * @param {string} step
 * @returns {Promise<Outcome>}
 */
async function enquire(step) {
  const asked = memory.outcomes[step];
  const answer = await ask("get_operation", { operation_id: asked.operation });
  return answer.status === "proposed" ? asked : heard(answer);
}

/**
 * @param {Record<string, string>} report Of an operation that needs nothing more of the customer.
 * @returns {Outcome}
 */
function heard({ status, summary, operation_id }) {
  const isUnderWay = ["approved", "performing", "unknown"].includes(status);
  const tone = status === "performed" ? "good" : isUnderWay ? "wait" : "stop";
  return { tone, text: `The agent hears that it is ${status}. ${summary}`, operation: operation_id };
}

/** @type {Record<string, (form: FormData) => Promise<Outcome>>} */
const STEPS = {
  async connect() {
    location.assign(await client.beginSignIn());
    Object.assign(memory, { outcomes: {}, paid: {} });
    return { tone: "wait", text: "The agent has sent you to the bank. If you did not allow it there, connect again." };
  },
  read,
  pay_payee: (form) => pay("pay_payee", form),
  send_wire: (form) => pay("send_wire", form),
  read_again: read,
};

/**
 * @param {string} step
 * @param {() => Promise<Outcome>} work
 */
async function take(step, work) {
  const section = find(`#${step}`);
  if (section.ariaBusy === "true") return;
  section.ariaBusy = "true";
  const { operation } = memory.outcomes[step] ?? {};
  const outcome = await work().catch(({ message }) => ({ tone: "stop", text: message, operation }));
  memory.outcomes[step] = /** @type {Outcome} */ (outcome);
  if (outcome.tone === "good") memory.paid[step] = outcome.operation;
  sessionStorage.setItem("agent", JSON.stringify(memory));
  showOutcomes();
  section.ariaBusy = "false";
}

function showOutcomes() {
  for (const step of Object.keys(STEPS)) {
    const [section, outcome] = [find(`#${step}`), memory.outcomes[step]];
    const output = find("output", section);
    output.className = outcome ? `status ${outcome.tone}` : "";
    if (output.textContent !== (outcome?.text ?? "")) output.textContent = outcome?.text ?? "";
    if (!PAYMENTS.includes(step)) continue;
    find(".signing", section).hidden = !outcome?.url;
    find(".signing a", section).setAttribute("href", outcome?.url ?? "/");
    find(".enquire", section).hidden = outcome?.tone !== "wait";
  }
  const asked = PAYMENTS.map((step) => memory.outcomes[step]?.operation);
  const operation = [...PAYMENTS.map((step) => memory.paid[step]), ...asked].find(Boolean);
  find("#dispute input").setAttribute("value", operation ?? "");
}

/** @param {import("./client.js").Exchange} exchange */
function showExchange({ title, status, request, reply }) {
  const [list, template] = [find("#exchanges"), /** @type {HTMLTemplateElement} */ (find("template"))];
  const item = document.importNode(template.content, true);
  for (const [name, text] of Object.entries({ title, tag: String(status), request, reply })) {
    find(`.${name}`, item).textContent = text;
  }
  find(".tag", item).classList.add(status < 300 ? "good" : "stop");
  list.prepend(item);
  list.children[MAX_EXCHANGES]?.remove();
}

for (const [step, work] of Object.entries(STEPS)) {
  const form = /** @type {HTMLFormElement} */ (find(`#${step} form`));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    take(step, () => work(new FormData(form)));
  });
}
for (const step of PAYMENTS) {
  const check = () => memory.outcomes[step]?.tone === "wait" && take(step, () => enquire(step));
  find(`#${step} .enquire`).addEventListener("click", check);
  // The customer has come back from the tab in which they sign.
  document.addEventListener("visibilitychange", () => document.hidden || check());
}

memory.exchanges.forEach(showExchange);
showOutcomes();
const answer = new URLSearchParams(location.search);
if (answer.has("state")) {
  // The code is a secret, and must not stay in the address bar.
  history.replaceState(null, "", "/");
  await take("connect", async () => ({
    tone: "good",
    text: `Connected, with the scopes ${await client.finishSignIn(answer)}. It never saw a password.`,
  }));
}
