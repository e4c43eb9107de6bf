// Declaring tools: the check of the user's JSON, and two examples that the demo model knows.

/**
 * @param {string} name
 * @param {string} description
 * @param {string} parameter
 */
function tool(name, description, parameter) {
  const parameters = { type: "object", properties: { [parameter]: { type: "string" } }, required: [parameter] };
  return { type: "function", function: { name, description, parameters } };
}

export const EXAMPLE_TOOLS = [
  tool("get_weather", "Get the current weather for a city.", "city"),
  tool("calculator", "Evaluate an arithmetic expression.", "expression"),
];

export const RESULT_HINTS = new Map([
  ["get_weather", "Make one up, such as: sunny, 21°C"],
  ["calculator", "The result, as a number"],
]);

/**
 * Throws an error that says what is wrong. The server checks the schemas.
 * @param {string} text
 * @returns {object[]}
 */
export function parseTools(text) {
  const tools = text.trim() ? JSON.parse(text) : [];
  if (!Array.isArray(tools)) throw new Error("The tools must be a JSON array.");
  const nameless = tools.findIndex((entry) => typeof entry?.function?.name !== "string");
  if (nameless >= 0) throw new Error(`Tool ${nameless + 1} needs a "function" with a "name".`);
  return tools;
}
