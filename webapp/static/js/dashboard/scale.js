// The y axis: maps values to positions, and chooses the tick labels.

const TICK_COUNT = 5;
const MAX_EXPONENT = 38; // the largest decimal exponent of float32

const getMinMax = (values) => [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];

/** Formats `value` with `digits` significant digits, and a Unicode minus sign as in Plotly's own labels. */
export function formatNumber(value, digits = 4) {
  const rounded = Number(value.toPrecision(digits));
  const isFixedPoint = rounded === 0 || (Math.abs(rounded) >= 1e-4 && Math.abs(rounded) < 1e6);
  return (isFixedPoint ? String(rounded) : rounded.toExponential()).replaceAll("-", "−");
}

/** Returns a symmetric log transform and its inverse. It is nearly linear within `unit` of zero. */
function createSymlogTransform(unit) {
  return { toPosition: (value) => Math.asinh(value / unit), toValue: (position) => Math.sinh(position) * unit };
}

/** Returns zero and the powers of ten between two positions, at least `spacing` apart. */
function getPowerOfTenTicks(low, high, spacing, { toPosition }) {
  const powers = [];
  let previous = 0;
  for (let exponent = -MAX_EXPONENT; exponent <= MAX_EXPONENT; exponent++) {
    const power = Number(`1e${exponent}`);
    if (toPosition(power) - previous < spacing) continue;
    powers.push(power);
    previous = toPosition(power);
  }
  const signed = [...powers.map((power) => -power).reverse(), 0, ...powers];
  return signed.filter((value) => low <= toPosition(value) && toPosition(value) <= high);
}

/** Returns tick values about `spacing` apart, each with as few digits as possible, including zero if it is in range. */
function getRoundTicks(low, spacing, { toPosition, toValue }) {
  return Array.from({ length: TICK_COUNT + 1 }, (_, index) => {
    const position = (Math.ceil(low / spacing) + index) * spacing;
    const rounded = Array.from({ length: 15 }, (_, digits) => Number(toValue(position).toPrecision(digits + 1)));
    return rounded.find((value) => Math.abs(toPosition(value) - position) <= spacing / 4) ?? toValue(position);
  });
}

function buildTicks(values, transform) {
  const [low, high] = getMinMax(values).map(transform.toPosition);
  if (low === high) return { tickvals: [low], ticktext: [formatNumber(values[0])] };
  const spacing = (high - low) / TICK_COUNT;
  const powers = getPowerOfTenTicks(low, high, spacing * 0.6, transform);
  const tickValues = powers.length >= 3 ? powers : getRoundTicks(low, spacing, transform);
  return { tickvals: tickValues.map(transform.toPosition), ticktext: tickValues.map((value) => formatNumber(value, 15)) };
}

/** Returns a symmetric log scale, for series with values that are not positive. Ticks show the original values. */
function buildSymlogScale(values) {
  const magnitudes = values.filter((value) => value !== 0).map(Math.abs);
  magnitudes.sort((a, b) => a - b);
  // A series that crosses zero has a few tiny values by chance, which would take up most of the axis.
  const allNegative = values.every((value) => value < 0);
  const unit = allNegative ? magnitudes[0] / 100 : magnitudes[Math.floor(magnitudes.length / 20)];
  const transform = createSymlogTransform(unit ?? 1);
  return { toPosition: transform.toPosition, axis: { type: "linear", ...buildTicks(values, transform) } };
}

/** Returns the Plotly `axis` settings, and `toPosition`, which maps a value onto that axis. */
export function buildScale(curves, { log }) {
  const values = curves.flatMap(({ value, low, high, interval }) => [value, low, high, interval?.low ?? [], interval?.high ?? []].flat());
  const toPosition = (value) => value;
  if (log) {
    const positive = values.every((value) => value > 0);
    return positive ? { toPosition, axis: { type: "log", minorloglabels: "complete" } } : buildSymlogScale(values);
  }
  // Plotly would draw a constant between itself ± 1, where a learning rate looks like zero.
  const constant = values[0] && values.every((value) => value === values[0]);
  return { toPosition, axis: { type: "linear", range: constant ? getMinMax([0, 2.1 * values[0]]) : undefined } };
}
