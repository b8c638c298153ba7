import { app } from "../../scripts/app.js";

/** Strings among the children become text nodes, never markup. */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** Assigns only what differs, so that an unchanged panel costs no layout and keeps its selection. */
export function assign(target, properties) {
  for (const [name, value] of Object.entries(properties)) if (target[name] !== value) target[name] = value;
}

export const note = (className) => element("div", `oricache-note ${className}`);

/** Hides the target while it has nothing to say. */
export const write = (target, text) => assign(target, { textContent: text, hidden: !text });

export const sentenceByLine = (text) => text.replaceAll(". ", ".\n");

export function scrollingBox(height, ...children) {
  const box = element("div", "oricache-box", ...children);
  box.style.minHeight = `${height}px`; // the Vue renderer sizes by content
  box.dataset.captureWheel = "true";
  box.tabIndex = -1;
  return box;
}

/** The Vue renderer turns the wheel into a zoom, but for a marked element that has the focus. */
export function letBoxesScroll() {
  function focusBox({ target }) {
    const box = target.closest?.(".oricache-box");
    if (box?.scrollHeight > box?.clientHeight) box.focus({ preventScroll: true });
    else box?.blur();
  }
  window.addEventListener("wheel", focusBox, { capture: true, passive: true });
}

export function setChildren(parent, children) {
  const same = children.length === parent.children.length && children.every((child, i) => child === parent.children[i]);
  if (!same) parent.replaceChildren(...children);
}

export function button(label, onClick) {
  const made = element("button", "oricache-button", label);
  made.addEventListener("click", onClick);
  return made;
}

/** After an undo or a change of tab, the Vue renderer keeps the panel of the node that had this id before. */
export function remount(node, root) {
  if (root.isConnected) return;
  document.querySelector(`[data-node-id="${CSS.escape(node.id)}"] .${root.classList[0]}`)?.replaceWith(root);
}

export function addStylesheet(name) {
  const href = new URL(name, import.meta.url);
  document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href }));
}

/** A toast. One with warnings stays until it is closed. */
export function tell(summary, warnings = []) {
  const how = warnings.length ? { severity: "warn", detail: warnings.join("\n") } : { severity: "success", life: 6000 };
  app.extensionManager.toast.add({ summary, ...how });
}
