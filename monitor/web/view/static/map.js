// A drawing that can be moved and asked by mouse, touch and keyboard. Its markup is `map` in parts.html.
"use strict";

const [LEAST_SCALE, MOST_SCALE] = [5e-5, 10];
const ZOOM_STEP = 1.6;
const KEY_STEP_PIXELS = 40;
const PICK_PIXELS = 12;
const TAP_PIXELS = 6; // a pointer that moves further is dragging

class NetworkMap {
  // `onChoose` is given the mark of an anomaly whose candidate was tapped.
  constructor(root, onChoose) {
    Object.assign(this, { root, onChoose, canvas: root.querySelector("canvas"), tip: root.querySelector(".tip") });
    this.listenToPointers();
    this.listenToKeys();
    new ResizeObserver(() => this.redraw()).observe(root);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
  }

  // The view stays as the user left it until the drawing, or what the overlay points to, is another.
  show(drawing, overlay) {
    const target = JSON.stringify([overlay.chosen, overlay.found]);
    const chosen = overlay.marks.find((mark) => mark.subject === overlay.chosen);
    const isNew = drawing !== this.drawing || target !== this.target;
    Object.assign(this, { drawing, overlay, target });
    if (isNew) this.frame(chosen ? drawing.surroundings(chosen) : drawing.findAll(overlay.found ? [overlay.found] : []));
    this.redraw();
  }

  // Until the user moves the map, the framed items are fitted to whatever size it has.
  frame(items) {
    Object.assign(this, { framed: items, moved: null });
    this.tip.hidden = true;
    this.redraw();
  }

  get view() {
    return this.moved ?? this.drawing.viewOf(this.framed, this.canvas);
  }

  get centre() {
    return [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2];
  }

  unitsAt([left, top]) {
    const { x, y, scale } = this.view;
    return [x + (left - this.centre[0]) / scale, y - (top - this.centre[1]) / scale];
  }

  // Zoom, and put what was at the pixel `from` at the pixel `to`.
  move(from, to, factor = 1) {
    const [x, y] = this.unitsAt(from);
    const scale = Math.min(Math.max(this.view.scale * factor, LEAST_SCALE), MOST_SCALE);
    this.moved = { x: x - (to[0] - this.centre[0]) / scale, y: y + (to[1] - this.centre[1]) / scale, scale };
    this.tip.hidden = true;
    this.redraw();
  }

  // Name what is at a pixel, and return the mark of the anomaly that has it as a candidate, if any does.
  point([left, top]) {
    const item = this.drawing.nearest(...this.unitsAt([left, top]), PICK_PIXELS / this.view.scale);
    this.tip.hidden = !item;
    if (!item) return null;
    const namesItem = (mark) => mark.candidates.some((candidate) => this.drawing.find(candidate) === item);
    const mark = this.overlay.marks.find(namesItem);
    this.tip.textContent = `${item.kind} ${item.id}${mark ? ` · ${mark.title}` : ""}`;
    const rightmost = Math.max(0, this.canvas.clientWidth - this.tip.offsetWidth);
    Object.assign(this.tip.style, { left: `${Math.min(left + 12, rightmost)}px`, top: `${Math.max(0, top - 36)}px` });
    return mark;
  }

  choose(pixel) {
    const mark = this.point(pixel);
    if (mark) this.onChoose(mark);
  }

  listenToPointers() {
    const { canvas } = this;
    const pixelOf = (pointer) => [pointer.offsetX, pointer.offsetY];
    const apart = ([x0, y0], [x1, y1]) => Math.hypot(x1 - x0, y1 - y0);
    const held = new Map();
    let tapped = null;
    // One pointer or two: the point between them, and how far they are apart.
    const grip = () => {
      const [one, other = one] = held.values();
      return { at: [(one[0] + other[0]) / 2, (one[1] + other[1]) / 2], spread: apart(one, other) || 1 };
    };
    canvas.addEventListener("pointerdown", (pointer) => {
      held.set(pointer.pointerId, pixelOf(pointer));
      tapped = held.size === 1 ? pixelOf(pointer) : null;
      canvas.setPointerCapture(pointer.pointerId);
    });
    canvas.addEventListener("pointermove", (pointer) => {
      if (!held.has(pointer.pointerId)) return void this.point(pixelOf(pointer));
      if (tapped && apart(tapped, pixelOf(pointer)) < TAP_PIXELS) return;
      const before = grip();
      held.set(pointer.pointerId, pixelOf(pointer));
      tapped = null;
      this.move(before.at, grip().at, grip().spread / before.spread);
    });
    canvas.addEventListener("pointerup", () => tapped && this.choose(tapped));
    canvas.addEventListener("lostpointercapture", (pointer) => held.delete(pointer.pointerId));
    canvas.addEventListener("pointerleave", (pointer) => { this.tip.hidden ||= pointer.pointerType === "mouse"; });
    canvas.addEventListener("wheel", (wheel) => {
      // On a page that scrolls, the wheel is the page's until the map has been clicked.
      const pageScrolls = document.documentElement.scrollHeight > innerHeight;
      if (pageScrolls && !wheel.ctrlKey && document.activeElement !== canvas) return;
      wheel.preventDefault();
      this.move(pixelOf(wheel), pixelOf(wheel), Math.exp(-wheel.deltaY / 400));
    }, { passive: false });
  }

  listenToKeys() {
    const zoom = (factor) => () => this.move(this.centre, this.centre, factor);
    const pan = (right, down) => () => {
      const [left, top] = this.centre;
      this.move([left + right * KEY_STEP_PIXELS, top + down * KEY_STEP_PIXELS], this.centre);
      this.point(this.centre);
    };
    const tools = { in: zoom(ZOOM_STEP), out: zoom(1 / ZOOM_STEP), all: () => this.frame([]) };
    const keys = {
      ArrowLeft: pan(-1, 0), ArrowRight: pan(1, 0), ArrowUp: pan(0, -1), ArrowDown: pan(0, 1),
      "+": tools.in, "=": tools.in, "-": tools.out, 0: tools.all, Enter: () => this.choose(this.centre),
    };
    for (const button of this.root.querySelectorAll("button")) button.addEventListener("click", tools[button.name]);
    this.canvas.addEventListener("keydown", (press) => {
      if (!keys[press.key] || press.ctrlKey || press.metaKey || press.altKey) return;
      press.preventDefault();
      keys[press.key]();
    });
  }

  redraw() {
    this.pending ||= requestAnimationFrame(() => {
      this.pending = 0;
      this.draw();
    });
  }

  draw() {
    if (this.drawing) this.drawing.paint(this.canvas, this.view, this.overlay);
  }
}
