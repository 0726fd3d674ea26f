// Looking at a page. PROCURA_SCREENSHOTS names a folder for its pictures.
import assert from "node:assert/strict";
import { join } from "node:path";

import axe from "axe-core";

const CONTROLS = "a[href], button, input, select, textarea, summary";
/** A field for a date and a time has this many stops. */
const MOST_STOPS = 8;

/** The page passes axe-core and does not scroll sideways, narrow and wide. It works by keyboard, and stays at home. */
export async function look(page, name) {
  await page.evaluate(axe.source);
  for (const [shape, width] of Object.entries({ narrow: 360, wide: 1280 })) {
    await page.setViewportSize({ width, height: 760 });
    const folder = process.env.PROCURA_SCREENSHOTS;
    if (folder) await page.screenshot({ path: join(folder, `${name}-${shape}.png`), fullPage: true });
    const { violations } = await page.evaluate(() => window.axe.run({ preload: false }));
    const faults = violations.map(({ id, nodes }) => `${id}: ${nodes.map((node) => node.html)}`);
    if (await page.evaluate(() => document.documentElement.scrollWidth > innerWidth)) faults.push("too wide");
    assert.deepEqual(faults, [], `${name}, ${shape}`);
  }
  assert.deepEqual(await outOfReach(page), [], `${name}: the keyboard does not reach these, or not visibly`);
  const loaded = await page.evaluate(() => performance.getEntriesByType("resource").map(({ name }) => name));
  const own = [page.url(), await page.evaluate(() => document.querySelector("[data-mcp]")?.dataset.mcp)];
  const origins = own.filter(Boolean).map((url) => new URL(url).origin);
  assert.deepEqual(
    loaded.filter((url) => !origins.includes(new URL(url).origin)),
    [],
    name,
  );
}

/** The controls that Tab never stops at with an outline. */
async function outOfReach(page) {
  const left = await page.evaluateHandle((controls) => {
    const all = [...document.querySelectorAll(controls)];
    return new Set(all.filter((control) => control.checkVisibility() && !control.disabled));
  }, CONTROLS);
  let count = await left.evaluate(({ size }) => size);
  for (let presses = count * MOST_STOPS; count > 0 && presses > 0; presses--) {
    await page.keyboard.press("Tab");
    count = await left.evaluate((left) => {
      const focused = document.activeElement;
      // The arrow keys move within a group of radio buttons.
      const reached = focused.type === "radio" ? document.getElementsByName(focused.name) : [focused];
      if (getComputedStyle(focused).outlineStyle !== "none") reached.forEach((each) => left.delete(each));
      return left.size;
    });
  }
  await page.evaluate(() => document.activeElement.blur());
  return left.evaluate((left) => [...left].map((control) => control.outerHTML));
}
