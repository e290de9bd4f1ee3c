// The page can be read without this script.

// MLflow shows the page in a sandboxed frame, where links within it lead nowhere.
if (location.protocol === "blob:") {
  for (const link of document.links) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      document.querySelector(link.getAttribute("href")).scrollIntoView();
    });
  }
}

// Compares lists of numbers, such as M, N and K. A cell without one comes last.
function compare(one, other, sign) {
  if (!one || !other) return !one - !other;
  return sign * (one.map((value, index) => value - other[index]).find(Boolean) ?? 0);
}

// Sorts and filters the tables of winners.
for (const search of document.querySelectorAll(".search")) {
  const body = search.querySelector(".winners tbody");
  const rows = [...body.rows];
  const box = search.querySelector("input");
  const filter = () => {
    const words = (box?.value ?? "").toLowerCase().split(/\s+/);
    for (const row of rows) {
      const problem = row.cells[0].textContent.toLowerCase();
      row.hidden = !words.every((word) => problem.includes(word));
    }
    search.querySelector(".no-match").hidden = rows.some((row) => !row.hidden);
  };
  box?.addEventListener("input", filter);
  // After Back, the browser puts the box's text back a moment later, and sends no event.
  addEventListener("pageshow", () => setTimeout(filter));
  for (const button of search.querySelectorAll("th button")) {
    button.addEventListener("click", () => {
      const heading = button.parentElement;
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      search.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const keys = (row) => row.cells[heading.cellIndex].dataset.sort?.split(" ");
      body.append(...rows.sort((one, other) => compare(keys(one), keys(other), sign)));
    });
  }
}
