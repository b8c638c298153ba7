import js from "@eslint/js";

const browser = "console CSS document LiteGraph requestAnimationFrame setTimeout URL URLSearchParams window".split(" ");

export default [
  js.configs.recommended,
  { languageOptions: { globals: Object.fromEntries(browser.map((name) => [name, "readonly"])) } },
];
