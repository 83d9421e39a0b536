// Choosing a folder, and showing progress while files are sent. The form also works without this.
const form = document.getElementById("upload");
const site = JSON.parse(document.getElementById("upload-limits").textContent);
const refusal = document.getElementById("upload-refusal");
const sending = document.getElementById("upload-progress");
const folder = document.getElementById("folder-field").content.firstElementChild;

function offerFolder() {
  const takesFiles = site.fileTypes.includes(form.elements.type.value);
  if (takesFiles) sending.before(folder);
  else folder.remove();
}
form.elements.type.addEventListener("change", offerFolder);
addEventListener("pageshow", () => {
  offerFolder();
  sending.hidden = true;
});

function refuse(message) {
  Object.assign(refusal, { textContent: message, hidden: false });
  sending.hidden = true;
  form.ariaBusy = null;
}

function show(fraction, words) {
  sending.hidden = false;
  sending.querySelector("progress").value = fraction;
  sending.querySelector("span").textContent = words;
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (form.ariaBusy) return;
  const files = [...form.querySelectorAll("[type=file]")].flatMap((input) => [...input.files]);
  if (files.length > site.mostFiles) return refuse(site.tooMany);
  if (files.reduce((sum, file) => sum + file.size, 0) > site.mostBytes) return refuse(site.tooLarge);
  form.ariaBusy = "true";
  refusal.hidden = true;

  const what = files.length === 1 ? files[0].name : `${files.length.toLocaleString("en")} files`;
  const request = new XMLHttpRequest();
  request.upload.onprogress = ({ loaded, total }) =>
    show(loaded / total, `Sending ${what}: ${Math.floor((100 * loaded) / total)}%`);
  request.upload.onload = () => show(1, `Checking ${what}…`);
  request.onerror = () => refuse("The upload was cut off, or a file changed meanwhile. Choose the files again.");
  request.onload = () => {
    if (request.status === 201) {
      form.ariaBusy = null;
      location.assign(request.getResponseHeader("Location"));
    } else if (request.getResponseHeader("Content-Type")?.startsWith("text/plain")) {
      refuse(request.responseText);
    } else {
      refuse(`The site answered ${request.status}. Reload this page, and try again.`);
    }
  };
  request.open("POST", form.action);
  request.setRequestHeader("X-Requested-With", "XMLHttpRequest");
  show(0, `Sending ${what}`);
  request.send(new FormData(form));
});
