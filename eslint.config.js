import js from "@eslint/js";

const browser = ["CSS", "document", "sessionStorage", "setInterval", "setTimeout", "URL", "window"];

export default [
  js.configs.recommended,
  { languageOptions: { globals: Object.fromEntries(browser.map((name) => [name, "readonly"])) } },
];
