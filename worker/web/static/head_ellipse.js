// Geometry of the head's ellipse, given by its two perpendicular axes: { bpd_mm: [a, b], ofd_mm: [c, d] }.
// Points are [x, y], in a space with square pixels.

const DEFAULT_CEPHALIC_INDEX = 0.8;

const getMidpoint = ([[x1, y1], [x2, y2]]) => [(x1 + x2) / 2, (y1 + y2) / 2];
const getLength = ([[x1, y1], [x2, y2]]) => Math.hypot(x2 - x1, y2 - y1);
const getAngle = ([[x1, y1], [x2, y2]]) => Math.atan2(y2 - y1, x2 - x1);
const getNormal = (ends) => [-Math.sin(getAngle(ends)), Math.cos(getAngle(ends))];
const offsetPoint = ([x, y], [dx, dy], distance) => [x + dx * distance, y + dy * distance];
const projectOffset = ([x1, y1], [x2, y2], [dx, dy]) => (x2 - x1) * dx + (y2 - y1) * dy;

// `signedBpd` is measured along the normal of `ofdEnds`.
export function buildEllipse(ofdEnds, signedBpd = DEFAULT_CEPHALIC_INDEX * getLength(ofdEnds)) {
  const bpdEnds = [-0.5, 0.5].map((side) => offsetPoint(getMidpoint(ofdEnds), getNormal(ofdEnds), side * signedBpd));
  return { bpd_mm: bpdEnds, ofd_mm: ofdEnds };
}

// An OFD end rotates and stretches the ellipse. A BPD end moves its own side only.
export function moveEllipseEnd(ellipse, name, endIndex, point) {
  const { bpd_mm: bpdEnds, ofd_mm: ofdEnds } = ellipse;
  const normal = getNormal(ofdEnds);
  const signedBpd = projectOffset(...bpdEnds, normal);
  if (name === "ofd_mm") return buildEllipse(ofdEnds.with(endIndex, point), signedBpd);
  const distance = projectOffset(bpdEnds[endIndex], point, normal);
  const shiftedOfdEnds = ofdEnds.map((end) => offsetPoint(end, normal, distance / 2));
  return buildEllipse(shiftedOfdEnds, signedBpd + (endIndex ? distance : -distance));
}

export function getEllipseAttributes({ bpd_mm: bpdEnds, ofd_mm: ofdEnds }) {
  return {
    rx: getLength(ofdEnds) / 2,
    ry: getLength(bpdEnds) / 2,
    transform: `translate(${getMidpoint(ofdEnds)}) rotate(${(getAngle(ofdEnds) * 180) / Math.PI})`,
  };
}
