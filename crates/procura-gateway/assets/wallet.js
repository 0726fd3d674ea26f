// Asks the browser's wallet for an ID, through the Digital Credentials API, and posts its answer.

const form = /** @type {HTMLFormElement} */ (document.querySelector("form[data-requirements]"));
const [button, alert] = [form.querySelector("button"), form.querySelector("p")];

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (!button || !alert) return;
  button.disabled = true;
  try {
    const credential = await navigator.credentials.get(JSON.parse(form.dataset.requirements ?? ""));
    const { protocol, data } = /** @type {{ protocol: string, data: unknown }} */ (/** @type {unknown} */ (credential));
    const value = JSON.stringify({ protocol, data });
    form.append(Object.assign(document.createElement("input"), { type: "hidden", name: "result", value }));
    form.submit();
  } catch {
    const textContent =
      "DigitalCredential" in window
        ? "No ID was shared. Try again, or open this page on a phone whose wallet has your ID."
        : "This browser has no wallet. Open this page on a phone whose wallet has your ID.";
    Object.assign(alert, { textContent, hidden: false });
    button.disabled = false;
  }
});

export {};
