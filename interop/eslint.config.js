// Run from the repository's root, by scripts/lint.
import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["**/.venv/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  // Tests also hold functions that run in the page.
  { files: ["interop/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
  { files: ["crates/**"], languageOptions: { globals: globals.browser } },
];
