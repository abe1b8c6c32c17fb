// Whatever changes the cluster is confirmed in a dialog.

import {fill, h} from './dom.js';
import {sentence} from './format.js';
import {reload} from './live.js';
import {t} from './words.js';

// A request that takes longer than this is said to be waiting.
const slowMs = 2000;

// dialog shows a form. submit gets its values, and returns true to close it. Otherwise the
// focus goes to Cancel, so that a second Enter confirms nothing unread. What submit
// throws is shown, and the form keeps what was typed. It can be closed at any time.
export function dialog({title, content, action, submit, onchange}) {
  const fields = h('div.stack', content);
  const problem = h('div.stack', {role: 'alert'});
  const confirm = h('button.primary', action);
  const cancel = h('button', {type: 'button', onclick: () => box.close()}, t`Cancel`);
  // While a request is under way, leave stands in for Cancel, which would promise too much.
  const leave = h('button', {type: 'button', hidden: true, onclick: () => box.close()}, t`Stop waiting`);
  const form = h('form.stack', {oninput: onchange, onsubmit}, h('h2', title), fields, problem, h('footer.row', cancel, leave, confirm));
  const box = h('dialog', {'aria-label': title, onclose}, form);

  function onclose() {
    if (fields.inert) toast(t`The request was sent, and may still take effect.`);
    box.remove();
  }

  function setWaiting(waiting) {
    fields.inert = confirm.disabled = cancel.hidden = waiting;
    leave.hidden = !waiting;
  }

  async function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(form)), focused = document.activeElement;
    fill(problem);
    setWaiting(true);
    const slow = setTimeout(() => fill(problem, h('p.notice.warn', t`There is no answer yet. Closing this does not take the request back.`)), slowMs);
    const [{value: done, reason: failure}] = await Promise.allSettled([(async () => submit(values))()]);
    clearTimeout(slow);
    setWaiting(false);
    const said = failure && [sentence(failure.message), failure.code === 'UNCERTAIN' && [' ', h('strong', t`It may have taken effect: look before you repeat it.`)]];
    fill(problem, said && h('p.notice.bad', said));
    if (!box.open && said) toast([h('strong', title), ' · ', said]);
    if (done) box.close();
    if (box.open) (failure ? focused : cancel).focus();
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
