// The words for a reply's progress, speed and use of the cache.

/** @import { Progress, Timings, Usage } from "./api.js" */

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number | undefined} perSecond */
function speed(perSecond) {
  if (!perSecond) return "";
  return ` at ${perSecond.toLocaleString("en", { maximumFractionDigits: perSecond < 100 ? 1 : 0 })}/s`;
}

/** @param {Progress} progress */
export function describeProgress({ total, cache, processed, time_ms }) {
  const perSecond = time_ms > 0 ? ((processed - cache) * 1000) / time_ms : 0;
  const done = `${processed.toLocaleString("en")} of ${counted(total, "token")}${speed(perSecond)}`;
  return `Reading the prompt: ${done}, ${cache.toLocaleString("en")} cached`;
}

/**
 * @param {Usage} usage
 * @param {Timings | undefined} timings
 */
export function describeUsage(usage, timings) {
  const cached = usage.prompt_tokens_details?.cached_tokens ?? 0;
  const fresh = `${(usage.prompt_tokens - cached).toLocaleString("en")} new${speed(timings?.prompt_per_second)}`;
  const reply = `${counted(usage.completion_tokens, "token")}${speed(timings?.predicted_per_second)}`;
  return `${reply} · prompt: ${cached.toLocaleString("en")} cached, ${fresh}`;
}
