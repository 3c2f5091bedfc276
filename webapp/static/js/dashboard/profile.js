// Performance profiles: for each normalized score, the fraction of a method's runs that reach it.

import { assignDashStyles, buildFigure, renderLegend } from "./figure.js";

export function drawProfiles(plot, standings) {
  const curves = standings.map(({ label, colour, runs, profile }) => ({
    label,
    colour,
    ...profile,
    seeds: runs,
    runs: profile.x.map(() => runs),
  }));
  const titles = { xTitle: "Normalized score τ", yTitle: "Fraction of runs with score ≥ τ" };
  const styledCurves = assignDashStyles(curves);
  renderLegend(plot, styledCurves);
  const figure = buildFigure(styledCurves, { axis: "step", smoothing: 0, log: false, range: [0, 1], ...titles });
  figure.layout.xaxis.hoverformat = ".2f";
  return Plotly.react(plot, figure);
}
