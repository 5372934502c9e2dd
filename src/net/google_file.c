#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "storage/fd.h"

#include "net/google_file.h"

#define MAX_FILE (64 * 1024)
#define UTF8_BOM "\xEF\xBB\xBF"

void
google_file_refuse_with_hint(const char *origin, const char *detail, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid Google credentials in %s", origin), errdetail_internal("%s", detail),
			errhint("%s", hint), errhidestmt(true));
}

void
google_file_refuse(const char *origin, const char *detail)
{
	google_file_refuse_with_hint(origin, detail, "Use the whole file as it was issued, unchanged.");
}

const char *
google_file_field(const json_t *object, const char *field, const char *origin)
{
	const char *value = net_json_string(object, field);

	if (value == NULL || value[0] == '\0')
		google_file_refuse(origin, psprintf("The field \"%s\" is missing.", field));
	return value;
}

const char *
google_file_text(const char *text, const char *origin)
{
	if (strncmp(text, "\xFF\xFE", 2) == 0 || strncmp(text, "\xFE\xFF", 2) == 0)
		google_file_refuse_with_hint(origin, "The text is UTF-16.", "Save it as UTF-8.");
	return strncmp(text, UTF8_BOM, strlen(UTF8_BOM)) == 0 ? text + strlen(UTF8_BOM) : text;
}

char *
google_file_read(const char *path)
{
	char *text = palloc(MAX_FILE + 1);

	/* Opening a named pipe would otherwise wait beyond the reach of a cancel. */
	int file = OpenTransientFile(path, O_RDONLY | O_NONBLOCK);
	ssize_t size = file >= 0 ? read(file, text, MAX_FILE + 1) : -1;
	int cause = errno;

	if (file >= 0)
		CloseTransientFile(file);
	if (size > MAX_FILE)
		google_file_refuse(psprintf("file \"%s\"", path),
						   "The file is too large to be a key or a token.");
	errno = cause;
	if (size < 0)
		return NULL;
	text[size] = '\0';
	return text;
}
