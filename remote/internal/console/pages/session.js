// Signing in and out, and the pulse by which a page knows that the name server still answers.

import {call} from './api.js';
import {fill, h} from './dom.js';
import {sentence} from './format.js';
import {noteSilence} from './live.js';
import {remember, remembered} from './memory.js';
import {field} from './parts.js';
import {t} from './words.js';

const pulseMs = 2000, pulsePatienceMs = 4000;

// user is who is signed in: '' with access control off, and undefined while the sign-in page shows or nothing is known.
let user, signedOut = false, pulseTimer;

// watchSession calls show once the pages may be shown, and cover with the sign-in page when they may not.
export function watchSession({show, cover}) {
  let shown = false;

  function enter(name) {
    [user, signedOut] = [name, false];
    fill(document.getElementById('user'), user && [h('span', {title: t`Signed in as ${user}`}, user), h('button.small', {onclick: signOut}, t`Sign out`)]);
    if (!shown) show();
    shown = true;
    pulseLater();
  }

  function leave(reason) {
    if (signedOut) return;
    [user, signedOut, shown] = [undefined, true, false];
    clearTimeout(pulseTimer);
    fill(document.getElementById('user'));
    cover(signInPage(reason, enter));
  }

  async function signOut() {
    const ended = call('DELETE', 'session');
    remember('session', '');
    leave('');
    await ended.catch(() => {}); // this browser has forgotten the token in any case
  }

  function pulseLater() {
    clearTimeout(pulseTimer);
    pulseTimer = setTimeout(() => (document.hidden ? pulseLater() : pulse()), pulseMs);
  }

  async function pulse() {
    const [{value, reason}] = await Promise.allSettled([call('GET', 'session', undefined, AbortSignal.timeout(pulsePatienceMs))]);
    if (signedOut && !(value && remembered('session'))) return;
    noteSilence(reason?.silent ? reason : undefined);
    enter(value ? value.user ?? '' : user);
  }

  addEventListener('signedout', ({detail}) => leave(detail));
  // Another tab has signed in or out.
  addEventListener('storage', ({key}) => key === 'session' && pulse());
  pulse();
}

function signInPage(reason, enter) {
  const problem = h('div.stack', {role: 'alert'}, reason && h('p.notice.warn', sentence(reason)));
  const accessKey = h('input', {name: 'accessKey', autocomplete: 'username', autocapitalize: 'none', spellcheck: 'false', required: true});
  const secretKey = h('input', {name: 'secretKey', type: 'password', autocomplete: 'current-password', required: true});
  const submit = h('button.primary', t`Sign in`);

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    fill(problem);
    try {
      const session = await call('POST', 'session', {accessKey: accessKey.value, secretKey: secretKey.value}, AbortSignal.timeout(2 * pulsePatienceMs));
      remember('session', session.token ?? '');
      noteSilence(undefined);
      enter(session.user ?? '');
    } catch (failure) {
      fill(problem, h('p.notice.bad', sentence(failure.message)));
      submit.disabled = false;
      secretKey.select();
    }
  }

  document.title = `${t`Sign in`} · Troupe`;
  return h('form.card.stack.sign-in', {onsubmit},
    h('h1', t`Sign in`),
    h('p.dim', t`Access control is on. The console is for admin accounts and super users.`),
    problem,
    field(t`Access key or user name`, accessKey),
    field(t`Secret key or password`, secretKey),
    submit);
}
