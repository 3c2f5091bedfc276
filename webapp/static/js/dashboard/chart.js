// A chart card with its plot, legend and save buttons. All cards share the zoom and the hover line.

import { buildFigure, renderLegend } from "./figure.js";
import { buildExportFigure } from "./export.js";
import * as view from "./view.js";

/** Shows the hover line at `fraction` of each plot area's width, which is the same x in all plots. Null hides it. */
function showHoverLine(fraction) {
  for (const plot of document.querySelectorAll(".js-plotly-plot")) {
    const area = plot.querySelector(".nsewdrag");
    const position = area && fraction !== null ? `${area.x.baseVal.value + fraction * area.width.baseVal.value}px` : null;
    plot.style.setProperty("--hover", position);
  }
}

function toFileName(text) {
  const words = text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? ["chart"];
  return words.join("-").slice(0, 80);
}

export class Chart {
  #lastDraw = null;

  constructor(card) {
    this.card = card;
    this.plot = card.querySelector(".plot");
    for (const button of card.querySelectorAll("[data-save]")) {
      button.addEventListener("click", () => this.#saveImage(button.dataset.save));
    }
  }

  /**
   * Draws `curves`. `extent` is the end of the x axis when the view is not zoomed.
   * A saved figure has `subject` as its heading, and a file name derived from `name`.
   */
  async draw(curves, extent, { legend, marks, subject, name }) {
    const options = { ...view.getChartOptions(), marks };
    options.range = [options.start ?? 0, options.end ?? (extent * 1.01 || 1)];
    const isFirstDraw = !this.#lastDraw;
    this.#lastDraw = { curves, options, subject, name };
    if (curves.some((curve) => curve.x.length)) delete this.plot.dataset.blank;
    else this.plot.dataset.blank = "No data in this range yet";
    renderLegend(this.plot, legend ? curves : []);
    await Plotly.react(this.plot, buildFigure(curves, options));
    if (isFirstDraw) this.#addPlotListeners();
  }

  destroy() {
    if (this.#lastDraw) Plotly.purge(this.plot);
  }

  #addPlotListeners() {
    this.plot.on("plotly_hover", ({ points }) => {
      const [start, end] = this.#lastDraw.options.range;
      showHoverLine((points[0].x - start) / (end - start));
    });
    this.plot.on("plotly_unhover", () => showHoverLine(null));
    this.plot.on("plotly_doubleclick", view.resetZoom);
    this.plot.on("plotly_relayout", ({ "xaxis.range[0]": start, "xaxis.range[1]": end }) => {
      const digits = this.#lastDraw.options.axis === "step" ? 0 : 2;
      if (start !== undefined && end !== undefined) {
        view.setParams({ start: Math.max(start, 0).toFixed(digits), end: Math.max(end, 0).toFixed(digits) });
      }
    });
  }

  #saveImage(format) {
    if (!this.#lastDraw) return;
    const { curves, options, subject, name } = this.#lastDraw;
    const title = this.card.querySelector("h2, h3").textContent;
    const figure = buildExportFigure(curves, options, { title, subject });
    const size = { width: figure.layout.width, height: figure.layout.height, scale: format === "png" ? 3 : 1 };
    Plotly.downloadImage(figure, { format, filename: toFileName(name), ...size });
  }
}
