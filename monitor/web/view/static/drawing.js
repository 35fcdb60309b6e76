// A network's geometry, and how it is painted on a canvas.
//
// An item is a node, link or sensor. Each is a segment from (x0, y0) to (x1, y1), which for a point has no length.
// A view is {x, y, scale}: the point in the middle of the canvas, and the pixels to one unit.
// An overlay is {marks, chosen, found, faults}: the anomalies with the most urgent first, the subject of the one to
// stress, an element that was looked for, and the known faults. Elements are given as [role, id].
"use strict";

const EXTENT = 1e6; // the size of every network, as in network.py
const MARGIN_PIXELS = 28;
const [CANDIDATES_NAMED, SENSORS_NAMED] = [5, 12];
const FACILITIES = new Set(["tank", "reservoir", "generator", "pump", "valve"]);

class Drawing {
  constructor({ nodes, links, sensors }) {
    const point = (role) => ([id, kind, x, y]) => ({ role, id, kind, x0: x, y0: y, x1: x, y1: y });
    this.nodes = nodes.map(point("node"));
    this.sensors = sensors.map(point("sensor"));
    this.links = links.map(([id, kind, from, to]) => {
      const [start, end] = [this.nodes[from], this.nodes[to]];
      return { role: "link", id, kind, x0: start.x0, y0: start.y0, x1: end.x0, y1: end.y0 };
    });
    this.items = [...this.sensors, ...this.nodes, ...this.links];
    this.named = new Map(this.items.map((item) => [`${item.role} ${item.id}`, item]));
    this.facilities = this.items.filter((item) => FACILITIES.has(item.kind));
  }

  find([role, id]) {
    return this.named.get(`${role} ${id}`);
  }

  findAll(elements) {
    return elements.map((element) => this.find(element)).filter(Boolean);
  }

  areaOf(mark) {
    return this.findAll(mark.area.map((id) => ["link", id]));
  }

  // The view that shows the whole network, or some items with their surroundings.
  viewOf(items, { clientWidth, clientHeight }) {
    const [room, least] = items.length ? [1.6, EXTENT / Math.sqrt(this.links.length / 40 + 2)] : [1, 1];
    let [left, right, bottom, top] = [Infinity, -Infinity, Infinity, -Infinity];
    for (const { x0, y0, x1, y1 } of items.length ? items : this.nodes) {
      [left, right] = [Math.min(left, x0, x1), Math.max(right, x0, x1)];
      [bottom, top] = [Math.min(bottom, y0, y1), Math.max(top, y0, y1)];
    }
    const fit = (pixels, size) => Math.max(1, pixels - 2 * MARGIN_PIXELS) / Math.max(size * room, least);
    const scale = Math.min(fit(clientWidth, right - left), fit(clientHeight, top - bottom));
    return { x: (left + right) / 2, y: (bottom + top) / 2, scale };
  }

  // What a crew needs to see of an anomaly: its search area and its likelier candidates.
  surroundings(mark) {
    const likely = mark.candidates.filter(([, , probability]) => probability >= mark.candidates[0][2] / 10);
    return [...this.areaOf(mark), ...this.findAll(likely)];
  }

  // The item nearest to a point, if any is within `reach` units.
  nearest(x, y, reach) {
    let [best, least] = [null, reach];
    for (const item of this.items) {
      const [dx, dy] = [item.x1 - item.x0, item.y1 - item.y0];
      const along = Math.min(1, Math.max(0, ((x - item.x0) * dx + (y - item.y0) * dy) / (dx * dx + dy * dy || 1)));
      // A link touches its nodes, so it has to be clearly nearer to be chosen over one.
      const handicap = item.role === "link" ? 0.4 * reach : 0;
      const distance = Math.sqrt((item.x0 + along * dx - x) ** 2 + (item.y0 + along * dy - y) ** 2) + handicap;
      if (distance < least) [best, least] = [item, distance];
    }
    return best;
  }

  paint(canvas, view, { marks, chosen, found, faults = [] }) {
    const brush = new Brush(canvas, view);
    // Lines of one device pixel take a much faster path through the rasteriser.
    brush.lines(this.links, "pipe", this.links.length > 2000 ? 1 / devicePixelRatio : 1.3);
    brush.pen.lineCap = "round";
    const strength = (mark) => (!chosen || mark.subject === chosen ? 1 : 0.35);
    for (const mark of marks.toReversed()) {
      if (mark.tone !== "cleared" || mark.subject === chosen) this.shade(brush, mark, strength(mark));
    }
    brush.pen.globalAlpha = 1;
    this.facilities.forEach((item) => brush.facility(item));
    brush.lines(this.sensors, "accent", this.sensors.length > 500 ? 3 : 6);
    this.findAll(faults).forEach((item) => brush.cross(item, "good"));
    this.findAll(found ? [found] : []).forEach((item) => {
      brush.lines([item], "accent", 7);
      brush.pin(item, "accent", 18);
    });
    for (const mark of marks.toSorted((one, other) => strength(other) - strength(one))) {
      brush.pen.globalAlpha = strength(mark);
      this.findAll(mark.candidates.slice(0, 1)).forEach((item) => brush.pin(item, mark.tone, 13));
    }
    // Close up, there is room to name what a crew will look for and what the plots are of.
    brush.pen.globalAlpha = 1;
    for (const mark of marks.filter(({ subject }) => subject === chosen)) {
      this.findAll(mark.candidates.slice(1, CANDIDATES_NAMED)).forEach((item) => brush.label(item, mark.tone, 4));
    }
    const inView = this.sensors.filter((item) => brush.shows(item));
    if (chosen && inView.length <= SENSORS_NAMED) inView.forEach((item) => brush.label(item, "accent", 2));
  }

  shade(brush, mark, strength) {
    brush.pen.globalAlpha = 0.2 * strength;
    brush.lines(this.areaOf(mark), mark.tone, 14);
    for (const [role, id, probability] of mark.candidates) {
      brush.pen.globalAlpha = (0.2 + 0.8 * Math.sqrt(probability)) * strength;
      brush.lines(this.findAll([[role, id]]), mark.tone, role === "link" ? 3 + 4 * probability : 14);
    }
  }
}

// Strokes on one canvas for one frame. Colours are named as in shared.css.
class Brush {
  constructor(canvas, { x, y, scale }) {
    [this.width, this.height] = [canvas.clientWidth, canvas.clientHeight];
    Object.assign(canvas, { width: this.width * devicePixelRatio, height: this.height * devicePixelRatio });
    Object.assign(this, { scale, left: this.width / 2 - scale * x, top: this.height / 2 + scale * y });
    this.pen = canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = "600 12px system-ui, sans-serif";
    this.style = getComputedStyle(canvas);
    this.labels = [];
  }

  begin(colour, lineWidth) {
    const ink = this.style.getPropertyValue(`--${colour}`);
    Object.assign(this.pen, { strokeStyle: ink, fillStyle: ink, lineWidth }).beginPath();
    return this.pen;
  }

  middle({ x0, y0, x1, y1 }) {
    return [this.left + (this.scale * (x0 + x1)) / 2, this.top - (this.scale * (y0 + y1)) / 2];
  }

  shows({ x0, y0, x1, y1 }) {
    const { left, top, scale } = this;
    const across = left + scale * Math.max(x0, x1) >= 0 && left + scale * Math.min(x0, x1) <= this.width;
    return across && top - scale * Math.min(y0, y1) >= 0 && top - scale * Math.max(y0, y1) <= this.height;
  }

  lines(items, colour, thickness) {
    const { left, top, scale } = this;
    const pen = this.begin(colour, thickness);
    for (const item of items) {
      if (!this.shows(item)) continue;
      pen.moveTo(left + scale * item.x0, top - scale * item.y0);
      pen.lineTo(left + scale * item.x1 + 0.01, top - scale * item.y1); // a line of no length would not be drawn
    }
    pen.stroke();
  }

  facility(item) {
    const [x, y] = this.middle(item);
    const shape = item.role === "node" ? `M${x - 4.5} ${y - 4.5}h9v9h-9z` : `M${x - 5} ${y}l5 5l5 -5l-5 -5z`;
    this.begin("quiet", 1).fill(new Path2D(shape));
  }

  cross(item, colour) {
    const [x, y] = this.middle(item);
    this.begin(colour, 2.5).stroke(new Path2D(`M${x - 5} ${y - 5}l10 10m0 -10l-10 10`));
  }

  pin(item, colour, radius) {
    const pen = this.begin(colour, 2);
    pen.setLineDash(colour === "cleared" ? [1, 5] : []);
    pen.arc(...this.middle(item), radius, 0, 2 * Math.PI);
    pen.stroke();
    pen.setLineDash([]);
    this.label(item, colour, radius);
  }

  // Write an item's id beside it, unless that would cover an earlier label.
  label(item, colour, clearance) {
    if (!this.shows(item) || this.labels.some((other) => other.item === item)) return;
    const [x, y] = this.middle(item);
    const [width, gap] = [this.pen.measureText(item.id).width, clearance + 4];
    const box = { item, x: x + gap + width < this.width ? x + gap : x - gap - width, y: y - 5, width };
    const covers = (other) => Math.abs(other.y - box.y) < 14 && other.x < box.x + width && box.x < other.x + other.width;
    if (this.labels.some(covers)) return;
    this.labels.push(box);
    this.begin("card", 4).strokeText(item.id, box.x, box.y);
    this.begin(colour, 1).fillText(item.id, box.x, box.y);
  }
}
