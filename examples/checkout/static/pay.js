// A courtesy only: the server charges once whether or not this runs.
const form = document.getElementById("pay");
if (form) {
  const button = document.getElementById("submit");
  form.addEventListener("submit", () => {
    button.disabled = true;
    button.textContent = "Paying…";
  });
  // The back button may restore this page as it was left, locked and out of date.
  addEventListener("pageshow", (event) => {
    if (event.persisted) location.reload();
  });
}
