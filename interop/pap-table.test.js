// The table in docs/reference/pap.md and the tests that it names stay in step.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

const read = (path) => readFileSync(join(import.meta.dirname, path), "utf8");
const all = (text, pattern) => [...text.matchAll(pattern)].map((match) => match[1]);
const testsIn = (file) => all(read(file), /^test\(\s*"([^"]+)"/gm);

const rows = all(read("../docs/reference/pap.md").split("## What a Company must do")[1], /^\| (.+) \|$/gm)
  .slice(2)
  .map((line) => line.split(/ ?\| ?/))
  .map(([, requirement, ids, tests]) => ({
    requirement,
    ids: all(ids, /`([^`]+)`/g),
    names: all(tests, /"([^"]+)"/g),
    files: all(tests, /`([^`]+)`/g).map((name) => `${name}.test.js`),
  }));

test("every test that the table names exists", () => {
  assert.ok(rows.length > 0);
  for (const { requirement, ids, names, files } of rows) {
    const tests = files.flatMap(testsIn);
    assert.ok(ids.length + names.length > 0, `no test for: ${requirement}`);
    for (const name of names) assert.ok(tests.includes(name), `${files} has no test "${name}"`);
    for (const id of ids)
      assert.ok(
        tests.some((name) => name.startsWith(`${id}: `)),
        `${files} has no ${id}`,
      );
  }
});

test("every test of a validator's check is in the table", () => {
  const files = readdirSync(import.meta.dirname).filter((name) => /^pap.*\.test\.js$/.test(name));
  const tested = files.flatMap(testsIn).flatMap((name) => all(name, /^(\w+\.[\w-]+): /g));
  assert.deepEqual(tested.sort(), rows.flatMap((row) => row.ids).sort());
});
