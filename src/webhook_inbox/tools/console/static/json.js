// Indents and colours JSON without parsing it: numbers keep every digit, and the text may be cut short.

import { h } from "./dom.js";

const TOKEN = /"(?:[^"\\]|\\.)*"?|[{[]\s*[}\]]|[{}[\],:]|[^\s"{}[\],:]+/g;
// Deeper levels are not indented further, or a payload of brackets would fill the memory with spaces.
const DEEPEST = 16;

// Turns escapes such as \u5c71 in a JSON string into letters. A string that was cut short is returned unchanged.
function readable(string) {
  try {
    return JSON.stringify(JSON.parse(string));
  } catch {
    return string;
  }
}

export function coloured(text) {
  const tokens = text.match(TOKEN) ?? [];
  let depth = 0;
  const newLine = (change) => `\n${"  ".repeat(Math.min((depth += change), DEEPEST))}`;
  return tokens.map((token, index) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine(0);
    if (token === ":") return ": ";
    if (tokens[index + 1] === ":") return h("span.key", {}, readable(token));
    return token.startsWith('"') ? h("span.string", {}, readable(token)) : h("span.literal", {}, token);
  });
}
