// Searches SEARCH_INDEX, which has an entry for each section of the site. See search.py.
"use strict";

const MAX_RESULT_COUNT = 60;
const EXCERPT_LENGTH = 220;
const MIN_STEM_LENGTH = 4;
const STOP_WORDS = new Set("a an and are do does for how i in is it of on or the to what why with".split(" "));
const WORD_START = "(?<![\\p{L}\\p{N}])";

// Removing the suffix lets "freezing" find "freeze". A stem matches the start of a word.
function getStem(word) {
  const stem = word.replace(/(ing|ies|es|ed|s|e|y)$/, "");
  return stem.length >= MIN_STEM_LENGTH ? stem : word;
}

function buildPatterns(query) {
  const words = query.toLowerCase().match(/[\p{L}\p{N}_]+/gu) ?? [];
  const keywords = words.filter((word) => !STOP_WORDS.has(word));
  const sources = (keywords.length ? keywords : words).map(buildWordSource);
  const phraseSource = words.map(buildWordSource).join("[^\\p{L}\\p{N}]+");
  return {
    words: sources.map((source) => new RegExp(source, "giu")),
    anyWord: new RegExp(`(${sources.join("|")})`, "iu"),
    phrase: new RegExp(phraseSource, "iu"),
    title: new RegExp(`^${phraseSource}$`, "iu"),
  };
}

function buildWordSource(word) {
  const stem = getStem(word).replace(/(?<=...)i[sz]/g, "i[sz]"); // "optimizer" finds "optimiser".
  return `${WORD_START}${stem}[\\p{L}\\p{N}]*`;
}

function countMatches(text, pattern) {
  return text.match(pattern)?.length ?? 0;
}

// Returns 0 unless every word is in the section or in its page's title.
function computeScore(entry, patterns) {
  if (!patterns.anyWord.test(entry.title) && !patterns.anyWord.test(entry.text)) return 0;
  let score = 0;
  for (const pattern of patterns.words) {
    const titleCount = countMatches(entry.title, pattern);
    const textCount = countMatches(entry.text, pattern);
    const pageCount = countMatches(entry.page, pattern);
    if (titleCount + textCount + pageCount === 0) return 0;
    score += 3 * Math.sign(titleCount) + Math.log2(1 + textCount) + pageCount;
  }
  if (patterns.phrase.test(`${entry.title} ${entry.text}`)) score += 3 * (patterns.words.length - 1);
  if (patterns.title.test(entry.title)) score += 8;
  if (entry.url.startsWith("api/")) score *= 0.6; // Most readers look for an explanation.
  return score;
}

function getExcerpt(text, patterns) {
  const match = text.match(patterns.phrase) ?? text.match(patterns.anyWord);
  const matchIndex = match?.index ?? 0;
  const start = text.lastIndexOf(" ", matchIndex - EXCERPT_LENGTH / 3) + 1;
  const end = text.indexOf(" ", start + EXCERPT_LENGTH);
  const prefix = start > 0 ? "… " : "";
  if (end < 0) return prefix + text.slice(start);
  return `${prefix}${text.slice(start, end)} …`;
}

function createElement(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

function highlightWords(text, patterns) {
  const parts = text.split(patterns.anyWord); // The matches are at the odd indices.
  return parts.map((part, index) => (index % 2 ? createElement("mark", part) : part));
}

function renderResult(entry, patterns) {
  const link = createElement("a", ...highlightWords(entry.title, patterns));
  link.href = entry.url;
  const excerpt = createElement("p", ...highlightWords(getExcerpt(entry.text, patterns), patterns));
  return createElement("li", createElement("small", entry.page), link, excerpt);
}

function describeResults(resultCount, query) {
  if (resultCount === 0) return `Nothing matches “${query}”. Try fewer words, or another spelling.`;
  if (resultCount === 1) return "1 section matches.";
  if (resultCount <= MAX_RESULT_COUNT) return `${resultCount} sections match.`;
  return `${resultCount} sections match. These are the best ${MAX_RESULT_COUNT}.`;
}

function showResults(query) {
  const patterns = buildPatterns(query);
  const scoredEntries = SEARCH_INDEX.map((entry) => ({ entry, score: computeScore(entry, patterns) }));
  const matches = scoredEntries.filter(({ score }) => score > 0 && patterns.words.length > 0);
  matches.sort((first, second) => second.score - first.score);
  const items = matches.slice(0, MAX_RESULT_COUNT).map(({ entry }) => renderResult(entry, patterns));
  document.querySelector("#search-results ul").replaceChildren(...items);
  document.querySelector("#search-results p").textContent = query ? describeResults(matches.length, query) : "";
}

const queryInput = document.querySelector(".search-form input");
queryInput.value = new URLSearchParams(location.search).get("q") ?? "";
queryInput.addEventListener("input", () => {
  history.replaceState(null, "", `?${new URLSearchParams({ q: queryInput.value })}`);
  showResults(queryInput.value);
});
showResults(queryInput.value);
