// The project's Markdown: its links and its blocks, and the ways in which a block is run.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { accessSync, constants, readdirSync, readFileSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";

import { ROOT } from "./procura.js";
import { run, scratchDir } from "./servers.js";

const BIN = resolve(ROOT, process.env.CARGO_TARGET_DIR ?? "target", "debug");
const NOT_OURS = /^(\.git|\.venv|\.\w+_cache|__pycache__|node_modules|target)$/;
const FENCE = /^ *(```+|~~~+)(.*)\n([^]*?)^ *\1$/gm;

export const read = (path) => readFileSync(resolve(ROOT, path), "utf8");

function filesIn(dir) {
  return readdirSync(join(ROOT, dir), { withFileTypes: true })
    .filter(({ name }) => !NOT_OURS.test(name))
    .flatMap((entry) => {
      const path = join(dir, entry.name);
      return entry.isDirectory() ? filesIn(path) : entry.isFile() ? [path] : [];
    });
}

export const files = filesIn("");
export const pages = files.filter((path) => path.endsWith(".md"));
export const proseOf = (page) => read(page).replace(FENCE, "");

/** The anchors that GitHub gives a page's headings. */
export function anchorsOf(page) {
  const slug = (heading) => heading.replace(/[^\p{L}\p{N}_ -]/gu, "").replaceAll(" ", "-");
  return [...proseOf(page).matchAll(/^#+ (.+)$/gm)].map(([, heading]) => slug(heading.toLowerCase()));
}

/** A page's relative links and pictures, as `{ path, anchor }` from the root. */
export function linksOf(page) {
  return [...proseOf(page).matchAll(/(?:\]\(|\b(?:src|href)="|^\[[^\]]+\]: )([^)"\s]+)/gm)]
    .filter(([, target]) => !/^[a-z]+:/.test(target))
    .map(([, target]) => target.split("#"))
    .map(([path, anchor]) => ({ path: path ? join(page, "..", path) : page, anchor }));
}

export const blocks = pages.flatMap((page) => {
  const source = read(page);
  return [...source.matchAll(FENCE)].map(({ 2: language, 3: text, index }) => {
    return { page, language, text, place: `${page}:${source.slice(0, index).split("\n").length}` };
  });
});

/** The blocks that a test has taken up. */
export const taken = new Set();

/** Takes up the one block of a page that has `words` in it. */
export function take(page, words) {
  const found = blocks.filter((block) => block.page === page && block.text.includes(words));
  assert.equal(found.length, 1, `blocks of ${page} with "${words}"`);
  taken.add(found[0]);
  return found[0].text;
}

/** One reader's terminal, which keeps its variables and its directory from one block to the next. */
export class Terminal {
  /** `swaps` replaces what a reader would: ports, paths and secrets. */
  constructor(cwd = scratchDir(), swaps = {}) {
    Object.assign(this, { cwd, swaps, saved: join(scratchDir(), "env") });
    this.env = { PATH: BIN + delimiter + process.env.PATH, HOME: cwd };
  }

  #start(text) {
    const script = Object.entries(this.swaps).reduce((all, [from, to]) => all.replaceAll(from, to), text);
    for (const [url, host] of script.matchAll(/https?:\/\/([\w.-]+)/g)) {
      assert.ok(["localhost", "127.0.0.1"].includes(host), `${url} is not on loopback`);
    }
    return run("bash", ["--norc", "-aeuo", "pipefail", "-c", script], { cwd: this.cwd, env: this.env });
  }

  /** Runs a block, every command of which must succeed, and returns what it printed. */
  async run(text) {
    const program = this.#start(`${text}\nenv -0 >'${this.saved}'`);
    const [status] = await program.closed;
    assert.equal(status, 0, `${text}\n${program.output}`);
    const variables = read(this.saved).split("\0").filter(Boolean);
    this.env = Object.fromEntries(variables.map((each) => each.split(/=(.*)/s, 2)));
    this.cwd = this.env.PWD;
    return program.output;
  }

  /** Starts a block whose last line goes on until it is stopped. */
  leave(text) {
    return this.#start(text.replace(/.*\n$/, "exec $&"));
  }
}

/** A value's members and types. The rows of a list are taken to be alike. */
function shapeOf(value) {
  if (Array.isArray(value)) return value.slice(0, 1).map(shapeOf);
  if (value?.constructor !== Object) return value === null ? "null" : typeof value;
  return Object.fromEntries(Object.entries(value).map(([name, member]) => [name, shapeOf(member)]));
}

/** The example has the members of `real` and no others, and those named in `same` have its values. */
export function assertShape(text, real, same = []) {
  const example = JSON.parse(text);
  assert.deepEqual(shapeOf(example), shapeOf(real));
  for (const name of same) assert.deepEqual(example[name], real[name]);
}

const helps = new Map();
function helpOf(path) {
  const key = path.join(" ");
  if (!helps.has(key)) helps.set(key, String(execFileSync(join(BIN, "procura"), [...path, "--help"])));
  return helps.get(key);
}

/** Holds each `procura` command in `text` against `--help`, and sees that each script is there. */
export function assertCommandsExist(text) {
  const lines = text.replaceAll("\\\n", " ").replace(/ # .*/g, "");
  for (const [, rest] of lines.matchAll(/(?:^|&& |-- )procura ([^\n|&>]*)/gm)) {
    const [words, path] = [rest.trim().split(/\s+/), []];
    while (words.length > 0 && /^Commands:/m.test(helpOf(path)) && !words[0].startsWith("-")) {
      assert.match(helpOf(path), new RegExp(`^  ${RegExp.escape(words[0])} `, "m"), `procura ${rest}`);
      path.push(words.shift());
    }
    for (const [flag] of words.join(" ").matchAll(/--[\w-]+/g)) {
      assert.match(helpOf(path), new RegExp(`^ +(-\\w, )?${flag}\\s`, "m"), `procura ${rest}`);
    }
  }
  for (const [script] of lines.matchAll(/\bscripts\/\w+/g)) accessSync(join(ROOT, script), constants.X_OK);
}
