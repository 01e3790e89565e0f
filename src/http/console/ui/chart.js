// A line chart of the last few minutes.

import { h } from "./dom.js";

/** @import { Tone } from "./widgets.js" */
/** @typedef {{name: string, tone: Tone, value: (sample: any) => ?number}} Series */

const SHORTEST_SPAN_S = 30;

/** The least round number that is at least `value`, and whose quarters are round too. @param {number} value */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.2, 1.6, 2, 4, 6, 8, 10].find((step) => step * power >= value * 0.999);
}

/**
 * @param {object} options
 * @param {{at: number}[]} options.samples oldest first, with times in seconds
 * @param {Series[]} options.series a sample without a value leaves a gap
 * @param {(value: ?number) => string} options.format
 * @param {number} options.least the top of the axis while all values are below it
 */
export function chart({ samples, series, format, least }) {
  const latest = samples.at(-1);
  const span = Math.max(latest ? latest.at - samples[0].at : 0, SHORTEST_SPAN_S);
  const top = ceiling(
    Math.max(least, ...series.flatMap(({ value }) => samples.map((each) => value(each) ?? 0))),
  );

  const draw = ({ tone, value }) => {
    const runs = [[]];
    for (const sample of samples) {
      if (value(sample) == null) runs.push([]);
      else runs.at(-1).push([1 - (latest.at - sample.at) / span, 1 - value(sample) / top]);
    }
    const drawn = runs.filter((run) => run.length > 0);
    const line = (run) => `M${run.join("L")}h0`;
    const area = (run) => `${line(run)}V1H${run[0][0]}z`;
    return [
      h(`path.area.${tone}`, { d: drawn.map(area).join("") }),
      h(`path.line.${tone}`, { d: drawn.map(line).join("") }),
    ];
  };
  const entry = ({ name, tone, value }) =>
    h(`span.${tone}`, {}, name, h("b", {}, format(latest && value(latest))));
  const levels = [1, 0.75, 0.5, 0.25, 0];
  const labels = levels.map((level) => h("span", {}, format(level * top)));
  const rules = h("path", { d: levels.map((level) => `M0 ${level}H1`).join("") });
  const times = [h("span", {}, `${Math.round(span)} s ago`), h("span", {}, "now")];
  const isBlank = samples.every((sample) => series[0].value(sample) == null);
  const blank = isBlank && h("p", {}, latest ? "Nothing has been written lately" : "Measuring…");
  const plot = h("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, rules, series.map(draw));
  return [
    h("div.row.legend", {}, series.map(entry)),
    h(
      "div.chart",
      { "aria-hidden": "true" },
      h("div.levels", {}, labels),
      plot,
      blank,
      h("div.row.spread.times", {}, times),
    ),
  ];
}
