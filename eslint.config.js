import js from "@eslint/js";

const browser = "CSS document LiteGraph requestAnimationFrame setInterval setTimeout URL URLSearchParams window".split(
  " ",
);

export default [
  js.configs.recommended,
  { languageOptions: { globals: Object.fromEntries(browser.map((name) => [name, "readonly"])) } },
];
