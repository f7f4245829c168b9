import js from "@eslint/js";

// tsc finds names that are not defined, and knows the browser's.
export default [js.configs.recommended, { rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": ["error", { destructuring: "all" }] } }];
