// The report of use and waste over a period.
import {hrefWith, withoutBlanks} from "./address.js";
import {ask} from "./api.js";
import {bar, element, fill, link, note, orRefusal, section, stack, tabs, title} from "./elements.js";
import {periodTabs, reportTable, showDays} from "./past.js";

const GROUPINGS = ["user", "account", "partition", "type", "node", "job", "day"];
const MAX_ROWS = 400;
const FORBIDDEN = 403;
// The options that select part of the use, and the request's field for each.
const FILTERS = {accounts: "accounts", partitions: "filter.partitions", type: "filter.type",
                 users: "filter.users", nodes: "filter.nodes"};

// A date is taken once it is whole, which a year that is still being typed is not.
function dateField(label, option, value) {
  const input = element("input", {type: "date", id: option, min: "2000-01-01", max: "2999-12-31",
                                  value: /^\d{4}-\d\d-\d\d$/.test(value) ? value : ""});
  input.onchange = () => input.checkValidity() && location.assign(hrefWith({[option]: input.value}));
  return element("label", {className: "quiet"}, label, " ", input);
}

export function openReport({options}) {
  const {until, since = until ? undefined : "7d", by = "user", sort = "gpu_hours"} = options;
  const chosen = Object.keys(FILTERS).filter(option => options[option]);
  const request = withoutBlanks({since, until, ...Object.fromEntries(chosen.map(option => [FILTERS[option], options[option]]))});
  const days = stack({id: "days"}), rows = stack({id: "report"});
  const sortBy = (heading, field) => by === "day" ? heading : link(hrefWith({sort: field}), field === sort ? `${heading} ▾` : heading);
  const showRows = () => orRefusal(rows, async () => {
    const reply = await ask("report", {...request, by, sort, limit: MAX_ROWS}).catch(error => {
      // Where names are hidden, the report opens on a grouping that has none.
      if (error.status === FORBIDDEN && !options.by) location.replace(hrefWith({by: "type"}));
      throw error;
    });
    fill(rows, ...reply.rows.length ? reportTable(reply, by, options, sortBy) : [note("None.")]);
  });
  return {
    content: [
      section(null, stack({},
        bar(title("Report"),
            chosen.length && tabs("only", chosen.map(option => [`${option} ${options[option]} ×`, hrefWith({[option]: ""}), true])),
            bar(periodTabs(until ? null : since, ["1d", "7d", "30d", "90d", "365d"]),
                dateField("from", "since", since), dateField("before", "until", until))),
        days)),
      section(null, stack({}, tabs("by", GROUPINGS.map(each => [each, hrefWith({by: each}), each === by])), rows))],
    showPast: () => Promise.all([showDays(days, request), showRows()]),
  };
}
