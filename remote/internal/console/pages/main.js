// The console's frame: it shows the view that the URL names.

import {actors} from './actors.js';
import {deadLetters, deadLettersOf} from './deadletters.js';
import {h} from './dom.js';
import {group, groups} from './groups.js';
import {life} from './life.js';
import {stopAll} from './live.js';
import {remember, remembered} from './memory.js';
import {overview} from './overview.js';
import {empty, heading} from './parts.js';
import {here, href} from './place.js';
import {retriesOf} from './retries.js';
import {search} from './search.js';
import {watchSession} from './session.js';
import {timers} from './timers.js';
import {topic, topics} from './topics.js';
import {transactions} from './transactions.js';
import {language, t} from './words.js';

// Each section has a view for when the URL has no name, and one for when it has.
const sections = new Map([
  ['', [overview]],
  ['topics', [topics, topic]],
  ['groups', [groups, group]],
  ['retries', [undefined, retriesOf]],
  ['messages', [search, life]],
  ['dead-letters', [deadLetters, deadLettersOf]],
  ['timers', [timers]],
  ['transactions', [transactions]],
  ['actors', [actors]],
]);

const lost = () => [
  heading(t`No such page`),
  h('div.card', empty(t`The console has no page at this address`, t`The link may be cut short.`, h('a.button', {href: '#/'}, t`Go to the overview`))),
];

const main = document.querySelector('main'), find = document.getElementById('find'), theme = document.getElementById('theme');

function clear() {
  stopAll();
  document.querySelector('dialog')?.close();
}

// cover shows the sign-in page in place of the view. The URL stays, so that signing in leads to it.
function cover(page) {
  clear();
  document.body.className = 'covered';
  main.replaceChildren(page);
  page.elements[0].focus();
}

function show() {
  const {section, name} = here();
  clear();
  document.body.className = 'open';
  for (const tab of document.querySelectorAll('aside nav a')) tab.ariaCurrent = tab.hash === `#/${section === 'retries' ? 'groups' : section}` ? 'page' : null;
  main.replaceChildren(...(sections.get(section)?.[name ? 1 : 0] ?? lost)(name));
}

// translateFrame translates what index.html has, and offers the languages, each in its own.
function translateFrame() {
  document.documentElement.lang = language;
  for (const element of document.querySelectorAll('#skip, nav a, #theme option')) element.lastChild.data = t([element.lastChild.data]);
  for (const name of ['placeholder', 'aria-label']) {
    for (const element of document.querySelectorAll(`[${name}]`)) element.setAttribute(name, t([element.getAttribute(name)]));
  }
  const choice = document.getElementById('language');
  choice.value = language;
  choice.onchange = () => {
    remember('language', choice.value);
    location.reload();
  };
}

addEventListener('hashchange', () => {
  if (document.body.className !== 'open') return;
  show();
  scrollTo(0, 0);
  main.focus({preventScroll: true});
});

addEventListener('keydown', event => {
  if (event.key !== '/' || event.ctrlKey || event.metaKey || event.target.closest('input, textarea, select, dialog')) return;
  event.preventDefault();
  find.elements.q.focus();
});

find.onsubmit = event => {
  event.preventDefault();
  location.hash = href('messages', '', {q: find.elements.q.value.trim()});
  find.reset();
};

theme.onchange = () => remember('theme', (document.documentElement.dataset.theme = theme.value));
document.getElementById('skip').onclick = () => main.focus();
document.getElementById('node').textContent = location.host;
document.documentElement.dataset.theme = theme.value = remembered('theme') ?? 'system';
translateFrame();
watchSession({show, cover});
