#include "postgres.h"

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/memutils.h"

#include "net/remote.h"

#define MAX_TEXT 1500

/* Anything shorter is no secret, and hiding it would garble ordinary words. */
#define MIN_SECRET 6

/* The latest secrets. Those that drop out are tokens that were replaced long ago. */
static char *secrets[64];
static size_t next_secret;

static size_t
secret_length_at(const char *data, size_t size)
{
	size_t longest = 0;

	for (size_t i = 0; i < lengthof(secrets) && secrets[i] != NULL; i++)
	{
		size_t length = strlen(secrets[i]);

		if (length <= size && memcmp(data, secrets[i], length) == 0)
			longest = Max(longest, length);
	}
	return longest;
}

void
remote_hide(const char *secret)
{
	size_t length = strlen(secret);
	char *copy;

	if (length < MIN_SECRET || secret_length_at(secret, length) == length)
		return;
	copy = MemoryContextStrdup(TopMemoryContext, secret);
	if (secrets[next_secret] != NULL)
		pfree(secrets[next_secret]);
	secrets[next_secret] = copy;
	next_secret = (next_secret + 1) % lengthof(secrets);
}

/* Appends one character, and returns how many bytes it took. */
static size_t
append_character(StringInfo text, const char *data, size_t size)
{
	const unsigned char *bytes = (const unsigned char *) data;
	int length = pg_utf_mblen(bytes);

	if ((size_t) length > size || !pg_utf8_islegal(bytes, length))
	{
		appendStringInfo(text, "\\x%02x", *bytes);
		return 1;
	}
	if (*bytes < ' ' || *bytes == '\x7f')
		appendStringInfoChar(text, ' ');
	else if (length == 1 || GetDatabaseEncoding() == PG_UTF8)
		appendBinaryStringInfo(text, data, length);
	else
		appendStringInfo(text, "\\u%04X", utf8_to_unicode(bytes));
	return length;
}

char *
remote_text(const char *data, size_t size)
{
	StringInfoData text;
	size_t at = 0;

	initStringInfo(&text);
	while (at < size && text.len < MAX_TEXT)
	{
		size_t hidden = secret_length_at(data + at, size - at);

		if (hidden > 0)
			appendStringInfoString(&text, "[hidden]");
		at += hidden > 0 ? hidden : append_character(&text, data + at, size - at);
	}
	if (at < size)
		appendStringInfoString(&text, "...");
	return text.data;
}

char *
remote_cstring(const char *text)
{
	return remote_text(text, text != NULL ? strlen(text) : 0);
}
