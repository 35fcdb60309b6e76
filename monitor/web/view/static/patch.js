// Makes the page equal to a newer copy of itself, and touches only what differs.
// So focus, selections, typed text and scroll positions outlast every update.
"use strict";

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!old.hasAttribute("data-keep")) { // what a script draws is not the server's to change
    patchAttributes(old, fresh);
    patchChildren(old, fresh);
  }
}

function patchAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name); // the user unfolded it
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

// Children are paired by id or, without one, in order among those of the same tag.
function patchChildren(old, fresh) {
  const keyOf = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const spare = Map.groupBy(old.childNodes, keyOf);
  const wanted = [...fresh.childNodes].map((child) => {
    const partner = spare.get(keyOf(child))?.shift();
    if (partner) patch(partner, child);
    return partner ?? child;
  });
  [...spare.values()].flat().forEach((child) => child.remove());
  let next = old.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else old.insertBefore(child, next);
  }
}
