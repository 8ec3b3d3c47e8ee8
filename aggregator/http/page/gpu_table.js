// The table of GPUs on the page of a node or a job.
import {element, jobLink, nodesLink, table, userLink} from "./elements.js";
import {toneOf} from "./map.js";
import {count, duration, measure, percent, programText, size, spaced} from "./text.js";

const idleText = ({idle_ms}) => idle_ms >= 60e3 && ` idle ${duration(idle_ms)}`;

function usedBy(gpu) {
  const holders = gpu.holders.map(holder => [
    holder.job || holder.claim ? jobLink(holder.job ?? holder.claim) : "held",
    ...holder.user ? [" ", userLink(holder.user)] : [], !gpu.programs.length && idleText(holder)]);
  const programs = gpu.programs.map(program => [
    program.user ? userLink(program.user) : "?", programText(program), program.unclaimed && " unclaimed", idleText(program)]);
  return [...holders, ...programs].flatMap((parts, i) => [i && ", ", ...parts]);
}

const stateCell = (gpu, drawnAs) =>
  element("span", {tone: toneOf(drawnAs)}, spaced(gpu.reason ?? gpu.state ?? "unknown"));

// `mapStates` gives each GPU the colour that it has on the map.
export const nodeGpuTable = (gpus, mapStates) => table([
  ["GPU", gpu => count(gpu.index)],
  ["model", ({device}) => [device.model ?? device.pci, device.profile].join(" "), "words"],
  ["state", gpu => stateCell(gpu, mapStates[gpus.indexOf(gpu)]), "words"],
  ["load", gpu => percent(gpu.load?.busy_percent)],
  ["memory", gpu => `${size(gpu.load?.memory_used_bytes)} / ${size(gpu.device.memory_bytes)}`],
  ["heat", gpu => measure(gpu.load?.temperature_celsius, "°C")],
  ["power", gpu => measure(gpu.load?.power_watts, " W")],
  ["shares", ({shares}) => shares ? `${count(shares.used)} / ${count(shares.total)} ${shares.kind}` : "–"],
  ["used by", usedBy, "words wraps"],
], gpus);

// The load and memory are the job's own, which on a shared GPU are not the card's. The GPUs of a
// job that has ended have only the figures of its whole run.
export const jobGpuTable = (gpus, running) => table([
  ["node", gpu => nodesLink(gpu.node, gpu)],
  ["GPU", gpu => count(gpu.index)],
  ["type", gpu => gpu.type, "words"],
  ...!running ? [] : [
    ["state", gpu => stateCell(gpu, gpu.state), "words"],
    ["load", gpu => percent(gpu.holders[0]?.busy_percent)],
    ["memory", gpu => size(gpu.holders[0]?.memory_bytes)],
    ["idle", gpu => gpu.holders[0]?.idle_ms ? duration(gpu.holders[0].idle_ms) : "–"]],
  ["mean load", gpu => percent(gpu.usage?.mean_busy_percent)],
  ["peak memory", gpu => size(gpu.usage?.peak_memory_bytes)],
  ["mean clock", gpu => measure(gpu.usage?.mean_clock_mhz, " MHz")],
  ["mean power", gpu => measure(gpu.usage?.mean_power_watts, " W")],
], gpus);
