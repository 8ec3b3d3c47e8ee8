// A node: its GPUs and findings now, and its past.
import {withoutBlanks} from "./address.js";
import {ask, askAll} from "./api.js";
import {element, fill, findingElement, note, orRefusal, section, stack, title} from "./elements.js";
import {nodeGpuTable} from "./gpu_table.js";
import {pastSection, periodTabs, showCharts, showPastJobs} from "./past.js";
import {duration, phrase} from "./text.js";

function nodeElements(node, mapStates) {
  const age = node.age_ms === undefined ? "no report yet" : `reported ${duration(node.age_ms)} ago`;
  const {slurm} = node;
  return [
    element("div", {}, title(node.node, node.simulated), note(phrase(
      node.stale && "stale", age, slurm && `Slurm: ${slurm.state}`, slurm?.reason,
      slurm?.partitions.length && `partitions: ${slurm.partitions.join(", ")}`,
      node.labels.length && `labels: ${node.labels.map(({name, value}) => `${name}=${value}`).join(", ")}`))),
    ...node.findings.map(finding => findingElement({...finding, nodes: ""}, true)),
    nodeGpuTable(node.gpus, mapStates)];
}

export function openNode({name, options: {until, since = until ? undefined : "1d"}}) {
  const now = stack({id: "node"}), charts = stack({id: "charts"}), jobs = stack({id: "past-jobs"});
  const request = withoutBlanks({since, until, "filter.nodes": name});
  return {
    content: [section(null, now), pastSection("History", periodTabs(since, ["1h", "6h", "1d", "7d", "30d"]), charts),
              section("Jobs in this period", jobs)],
    showNow: () => orRefusal(now, async () => {
      const node = await ask("node", {name}), map = await askAll("map", {nodes: node.node});
      fill(now, ...nodeElements(node, map.nodes[0]?.states ?? []));
    }),
    showPast: () => Promise.all([
      showCharts(charts, request, series => series.index === undefined ? series.id : `GPU ${series.index}`),
      showPastJobs(jobs, request)]),
  };
}
