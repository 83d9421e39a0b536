"""A job that needs the site as well as the broker."""

from shunter import File, job


@job(name="deployed.shout", public=True)
def shout(text: File) -> dict:
    loud = text.read_text().upper()
    return {"text": loud, "file": File.new("loud.txt", loud)}
