// Whatever changes the cluster is confirmed in a dialog.

import {fill, h} from './dom.js';
import {capital} from './format.js';
import {reload} from './live.js';

// dialog shows a form. submit gets its values, and returns true to close it. Otherwise the
// focus goes to Cancel, so that a second Enter confirms nothing unread. What submit
// throws is shown, and the form keeps what was typed.
export function dialog({title, content, action, submit, onchange}) {
  const problem = h('div.stack', {role: 'alert'});
  const confirm = h('button.primary', action);
  const cancel = h('button', {type: 'button', onclick: () => box.close()}, 'Cancel');
  const form = h('form.stack', {oninput: onchange, onsubmit}, h('h2', title), content, problem, h('footer.row', cancel, confirm));
  const box = h('dialog', {'aria-label': title, onclose: () => box.remove(), oncancel}, form);

  // While a request is under way, closing would look like cancelling it.
  function oncancel(event) {
    if (form.inert) event.preventDefault();
  }

  async function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(form));
    let focused = document.activeElement;
    fill(problem);
    form.inert = confirm.disabled = true;
    try {
      if (await submit(values)) box.close();
      focused = cancel;
    } catch (failure) {
      fill(problem, h('p.notice.bad', capital(failure.message), failure.code === 'UNCERTAIN' && h('strong', ' It may have taken effect: look before you repeat it.')));
    }
    form.inert = confirm.disabled = false;
    if (box.open) focused.focus();
    reload();
  }

  document.body.append(box);
  box.showModal();
  return {confirm, cancel};
}

let toastTimer;

export function toast(text) {
  const element = document.getElementById('toast');
  fill(element, text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(element), 8000);
}
