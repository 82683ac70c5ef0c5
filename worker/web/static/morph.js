// Updates a DOM subtree in place, so that unchanged nodes keep their focus and text selection.

function getKey(node) {
  return node.id || node.dataset?.study || null;
}

function isSameNode(current, target) {
  return current.nodeName === target.nodeName && getKey(current) === getKey(target);
}

function syncAttributes(current, target) {
  for (const name of current.getAttributeNames()) {
    // `open` is the user's state of a <details> element.
    if (!target.hasAttribute(name) && name !== "open") current.removeAttribute(name);
  }
  for (const { name, value } of target.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
}

function syncChildren(parent, targetParent) {
  const targets = [...targetParent.childNodes];
  const unmatched = [...parent.childNodes];
  const matches = targets.map((target) => {
    const index = unmatched.findIndex((child) => isSameNode(child, target));
    return index < 0 ? null : unmatched.splice(index, 1)[0];
  });
  unmatched.forEach((child) => child.remove());
  // Moving a node clears a selection in it, so its siblings are moved around it instead.
  const selectionNode = getSelection().anchorNode;
  let cursor = parent.firstChild;
  matches.forEach((match, index) => {
    if (match && (match === cursor || match.contains(selectionNode))) cursor = match.nextSibling;
    else parent.insertBefore(match ?? targets[index], cursor);
  });
  matches.forEach((match, index) => match && morphNode(match, targets[index]));
}

// Makes `current` equal to `target`, from which it may take nodes.
export function morphNode(current, target) {
  if (current.isEqualNode(target)) return;
  // A form control's state is not held in its attributes.
  if (current.nodeType !== Node.ELEMENT_NODE || current.matches("input, select, textarea")) return current.replaceWith(target);
  syncAttributes(current, target);
  syncChildren(current, target);
}
