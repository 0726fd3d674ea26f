// The threat model names a test for each attack. Each must exist.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

const read = (path) => readFileSync(new URL(`../${path}`, import.meta.url), "utf8");

test("each attack in the threat model names tests that exist", () => {
  const rows = read("docs/security.md")
    .split("\n## By an agent\n")[1]
    .split("\n")
    .filter((line) => line.startsWith("| ") && !/^\| (Attack|---) /.test(line));
  assert.ok(rows.length > 0);
  for (const row of rows) {
    const named = [...row.matchAll(/`(\w+)::(\w+)`/g)];
    assert.ok(named.length > 0, row);
    for (const [, module, name] of named) {
      assert.ok(read(`crates/procura/tests/behaviour/${module}.rs`).includes(`fn ${name}(`), name);
    }
  }
});
