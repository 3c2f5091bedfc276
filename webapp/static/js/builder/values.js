// Converts between the text of an input and the value in the spec. Text that cannot be parsed stays a string,
// and the server reports the error.

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const THOUSANDS_OR_DECIMAL = /^[1-9]\d{0,2}\.000$/; // a hundred, or a hundred thousand?
const TOKEN = /"(?:[^"\\]|\\.)*"|'[^']*'|,\s*(?=[\])}])|[()]|[^\s,:[\]{}()"']+/g;

/** Parses a number, true, false or null. Returns undefined for any other text. */
function parseLiteral(text) {
  const normalized = text.trim().replace(/(?<=\d)_(?=\d)/g, "");
  if (NUMBER.test(normalized) && Number.isFinite(Number(normalized))) return Number(normalized);
  return /^(true|false|null)$/i.test(normalized) ? JSON.parse(normalized.toLowerCase()) : undefined;
}

/** Parses a list or a map in JSON, YAML or Python syntax. Throws a SyntaxError for any other text. */
function parseCollection(text, hasCounts) {
  const toJsonToken = (token, offset) => {
    if (token.startsWith('"')) return token;
    if (token.startsWith("'")) return JSON.stringify(token.slice(1, -1));
    if (token.startsWith(",")) return ""; // a trailing comma
    if (token === "(" || token === ")") return token === "(" ? "[" : "]";
    if (/^\s*:/.test(text.slice(offset + token.length))) return JSON.stringify(token); // a key
    if (token === "None") return "null";
    const value = hasCounts && THOUSANDS_OR_DECIMAL.test(token) ? undefined : parseLiteral(token);
    return JSON.stringify(value === undefined ? token : value);
  };
  return JSON.parse(text.replace(TOKEN, toJsonToken));
}

export function parseValue(text, schema) {
  if (schema.type === "string") return text;
  if (schema.type === "integer" && THOUSANDS_OR_DECIMAL.test(text.trim())) return text;
  if (parseLiteral(text) !== undefined) return parseLiteral(text);
  const pair = schema.options && text.trim().match(/^(\d+)\s*[x×*]\s*(\d+)$/i);
  if (pair) return [Number(pair[1]), Number(pair[2])];
  try {
    return /^\s*([[{]|\(.*,)/.test(text) ? parseCollection(text, Boolean(schema.options)) : JSON.parse(text);
  } catch {
    return text;
  }
}

export function formatValue(value, schema) {
  if (value == null) return "";
  if (Number.isInteger(value) && value >= 10_000) return value.toLocaleString("en").replaceAll(",", "_");
  if (Array.isArray(value) && schema.options) {
    const isPair = value.length === 2 && value.every(Number.isInteger);
    return isPair ? value.join("x") : JSON.stringify(value).replaceAll(",", ", ");
  }
  const acceptsAnyType = !schema.type && !schema.options;
  const isUnquoted = typeof value === "string" && (!acceptsAnyType || parseValue(value, schema) === value);
  return isUnquoted ? value : JSON.stringify(value);
}
