// Numbers and times as people read them. Each takes a number, or a string of one.

import {language, t} from './words.js';

const whole = new Intl.NumberFormat(language, {maximumFractionDigits: 0});
const tenths = new Intl.NumberFormat(language, {maximumFractionDigits: 1});
const short = new Intl.NumberFormat(language, {notation: 'compact', maximumFractionDigits: 1});

export const count = n => whole.format(n);
export const rate = n => (n < 100 ? tenths : whole).format(n);
export const compact = n => short.format(n);
export const plural = (n, noun) => (language === 'en' && +n === 1 ? `1 ${noun}` : t(['', ` ${noun}s`], count(n)));
export const sum = (items, of) => items.reduce((total, item) => total + Number(of(item) ?? 0), 0);

// A node's text may begin with a name, whose case matters. So only these words get a capital.
const openingWord = /^(?:a|access|an|another|broker|cannot|client|consumer|every|give|group|its?|name|no|nothing|on|one|only|producer|retention|several|some|the|there|this|too|topic|transaction|waiting|your) (?!at )/;

export const capital = text => text.replace(openingWord, word => word[0].toUpperCase() + word.slice(1));
export const sentence = text => capital(/[.。?]$/.test(text) ? text : t`${text}.`);

export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 5);
  return `${rate(n / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'][power]}`;
}

const units = [[t`d`, 86400], [t`h`, 3600], [t`min`, 60], [t`s`, 1]];

// duration gives the two largest units.
export function duration(ms) {
  const seconds = Math.floor(ms / 1000), i = units.findIndex(([, length]) => seconds >= length);
  if (i < 0) return t`< 1 s`;
  const [[unit, length], [lesser, lesserLength] = []] = units.slice(i);
  const rest = Math.floor((seconds % length) / lesserLength);
  return `${Math.floor(seconds / length)} ${unit}${rest ? ` ${rest} ${lesser}` : ''}`;
}

export const ago = ms => (Date.now() - ms < 2000 ? t`just now` : t`${duration(Date.now() - ms)} ago`);

// localTime is in the browser's time zone, as a datetime-local input has it.
export const localTime = ms => new Date(ms - new Date(+ms).getTimezoneOffset() * 60000).toISOString().slice(0, 19);
export const clock = ms => localTime(ms).slice(11);
export const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
