// A small SVG plot of a schedule: linear between its points, and constant before the first and after the last.

const [WIDTH, HEIGHT] = [232, 96];
const [LEFT, RIGHT, TOP, BOTTOM] = [52, 226, 8, 78]; // the plot area, inside the axis labels

const formatStep = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const formatTick = (value) => (value && value < 1e-3 ? Number(value.toPrecision(2)).toExponential() : String(Number(value.toPrecision(3))));

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const isValidPoint = (point) => Array.isArray(point) && [point[0], point[1]].every((value) => Number.isFinite(value) && value >= 0);

/** Plots the valid points of `schedule` over the run's `totalSteps`. Returns null if there are none. */
export function renderSchedulePlot(name, schedule, totalSteps) {
  const points = schedule.filter(isValidPoint).toSorted(([a], [b]) => a - b);
  if (!points.length) return null;
  const maxStep = Math.max(points.at(-1)[0], totalSteps, 1);
  const maxValue = Math.max(...points.map(([, value]) => value)) || 1;
  const toX = (step) => LEFT + ((RIGHT - LEFT) * step) / maxStep;
  const toY = (value) => BOTTOM - ((BOTTOM - TOP) * value) / maxValue;
  const vertices = [[0, points[0][1]], ...points, [maxStep, points.at(-1)[1]]];
  const createLabel = (text, x, y, anchor) => createSvgElement("text", { x, y, "text-anchor": anchor }, text);
  const description = points.map(([step, value]) => `${value} at step ${step.toLocaleString("en")}`).join(", ");
  return createSvgElement(
    "svg",
    { width: WIDTH, height: HEIGHT, viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `Plot of ${name}: ${description}` },
    createSvgElement("path", { class: "axes", d: `M${LEFT} ${TOP}V${BOTTOM}H${RIGHT}` }),
    createSvgElement("polyline", { points: vertices.map(([step, value]) => `${toX(step)},${toY(value)}`).join(" ") }),
    ...points.map(([step, value]) => createSvgElement("circle", { cx: toX(step), cy: toY(value), r: 2.5 })),
    createLabel(formatTick(maxValue), LEFT - 6, TOP + 4, "end"),
    createLabel("0", LEFT - 6, BOTTOM + 3, "end"),
    createLabel("0", LEFT, HEIGHT - 4, "start"),
    createLabel("step", (LEFT + RIGHT) / 2, HEIGHT - 4, "middle"),
    createLabel(formatStep(maxStep), RIGHT, HEIGHT - 4, "end"),
  );
}
