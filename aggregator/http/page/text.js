// Figures and names as the page shows them. An unknown figure is a dash, and never zero.

export const count = value => value?.toLocaleString("en") ?? "–";
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const measure = (value, unit) => value === undefined ? "–" : count(Math.round(value)) + unit;
export const percent = value => measure(value, "%");
export const phrase = (...parts) => parts.filter(Boolean).join(" · ");
export const spaced = word => word.replaceAll("_", " ");
export const marked = (name, thing) => thing.simulated ? `${name} (sim)` : name;
export const typeName = thing => marked(thing.type ?? "no type", thing);

// For hours and kilowatt-hours, which can be a fraction or a million.
export function amount(value) {
  const digits = !value || value >= 100 ? 0 : value >= 1 ? 1 : 2;
  return value?.toLocaleString("en", {minimumFractionDigits: digits, maximumFractionDigits: digits}) ?? "–";
}

// Where nothing was measured, no idle time is known, and that is not the same as none.
export const idleHours = usage => amount(usage.mean_busy_percent === undefined ? undefined : usage.idle_hours);

export function size(bytes) {
  if (bytes === undefined) return "–";
  if (bytes >= 10 * 2 ** 40) return measure(bytes / 2 ** 40, "T");
  if (bytes >= 9.95 * 2 ** 30) return measure(bytes / 2 ** 30, "G");
  return bytes < 2 ** 30 ? measure(bytes / 2 ** 20, "M") : `${(bytes / 2 ** 30).toFixed(1)}G`;
}

export function duration(ms) {
  if (ms === undefined) return "–";
  const minutes = Math.floor(ms / 60e3), hours = Math.floor(minutes / 60);
  if (hours >= 48) return `${Math.floor(hours / 24)}d`;
  if (hours) return `${hours}h${String(minutes % 60).padStart(2, "0")}m`;
  return minutes ? `${minutes}m` : `${Math.round(ms / 1000)}s`;
}

// These three are in the browser's time zone.
export const clockTime = time => new Date(time).toLocaleTimeString("en-GB", {timeStyle: "short"});
export const date = time => new Date(time).toLocaleDateString("en-GB", {day: "numeric", month: "short"});
export function moment(time) {
  if (time === undefined) return "–";
  const year = new Date(time).getFullYear();
  return `${date(time)}${year === new Date().getFullYear() ? "" : ` ${year}`} ${clockTime(time)}`;
}

// What follows a user's name in "user1:python(61G)".
export const programText = ({name, memory_bytes}) =>
  (name ? `:${name.replace(/[ :()]/g, "_")}` : "") + (memory_bytes === undefined ? "" : `(${size(memory_bytes)})`);

export const heldText = ({gpus, shares}) => count(gpus) + (shares ? ` + ${counted(shares, "share")}` : "");

// Ends a long host list as the commands do, so that it cannot be pasted and taken for the whole.
export function shortened(hosts) {
  const start = hosts.length > 60 && (hosts.slice(0, 24).match(/^(.*),/) ?? hosts.match(/^(.*?),/))?.[1];
  return !start ? hosts : start + (/\[[^\]]*$/.test(start) ? ",...]" : ",[...]");
}
