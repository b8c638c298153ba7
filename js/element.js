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

export function setChildren(parent, children) {
  const same = children.length === parent.children.length && children.every((child, i) => child === parent.children[i]);
  if (!same) parent.replaceChildren(...children);
}

export function button(label, onClick) {
  const made = element("button", "oricache-button", label);
  made.addEventListener("click", onClick);
  return made;
}
