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

// Sorts and filters the tables of winners.
for (const search of document.querySelectorAll(".search")) {
  const body = search.querySelector("tbody");
  const rows = [...body.rows];
  search.querySelector("input")?.addEventListener("input", ({ target }) => {
    const words = target.value.toLowerCase().split(/\s+/);
    for (const row of rows) {
      const problem = row.cells[0].textContent.toLowerCase();
      row.hidden = !words.every((word) => problem.includes(word));
    }
  });
  for (const button of search.querySelectorAll("th button")) {
    button.addEventListener("click", () => {
      const heading = button.parentElement;
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      search.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const key = (row) => sign * (row.cells[heading.cellIndex].dataset.sort ?? sign * Infinity);
      body.append(...rows.sort((one, other) => key(one) - key(other)));
    });
  }
}
