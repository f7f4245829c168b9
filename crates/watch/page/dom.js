// Makes and updates elements. Whatever comes from the fabric goes in as a text node, never as markup.

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {string} text
 * @param {string} key Tells what the button does from what any other does, since `update` keeps one with an equal key.
 * @param {() => void} act
 */
export function button(text, key, act) {
  const made = element("button", "", text);
  made.dataset.key = key;
  made.addEventListener("click", act);
  return made;
}

/**
 * @param {string} text
 * @param {Choice} choice
 * @param {Choose} choose
 */
export function link(text, { guid, port }, choose) {
  return button(text, `${guid}:${port}`, () => choose({ guid, port }));
}

/**
 * Changes only the parts that differ, so that a click, a selection or the focus survives a refresh.
 * @param {Node} parent
 * @param {Node[]} children
 */
export function update(parent, children) {
  children.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.appendChild(fresh);
    else if (old instanceof Element && old.cloneNode().isEqualNode(fresh.cloneNode())) update(old, [...fresh.childNodes]);
    else if (!old.isEqualNode(fresh)) old.replaceWith(fresh);
  });
  [...parent.childNodes].slice(children.length).forEach((extra) => extra.remove());
}
