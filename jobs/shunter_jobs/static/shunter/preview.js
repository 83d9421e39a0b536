// What is submitted is what the page shows, so a changed choice must be checked first.
document.getElementById("reading").addEventListener("change", () => {
  for (const button of document.querySelectorAll("[form=accept]")) button.disabled = true;
  document.getElementById("check-again").classList.add("primary");
});
