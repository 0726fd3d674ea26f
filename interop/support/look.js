// Looking at a page. PROCURA_SCREENSHOTS names a folder for its pictures.
import assert from "node:assert/strict";
import { join } from "node:path";

import axe from "axe-core";

/** The page passes axe-core and does not scroll sideways, narrow and wide. */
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
}
