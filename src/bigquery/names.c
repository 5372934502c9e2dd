/*
 * names.c
 *		What BigQuery allows as a name.
 */
#include "postgres.h"

#include <locale.h>
#include <wctype.h>

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"

#include "base/text.h"
#include "bigquery/names.h"

#define MAX_ID_BYTES 1024
#define DATASET_PUNCTUATION "_"
#define TABLE_PUNCTUATION "_- "
#define MAX_COLUMN_CHARACTERS 300
#define FIRST_UNICODE_DASH 0x2010
#define LAST_UNICODE_DASH 0x2015

static const char *const reserved_prefixes[] = {
	"_TABLE_",			 "_FILE_",		   "_PARTITION",   "_ROW_TIMESTAMP",
	"__ROOT__",			 "_COLIDENTIFIER", "_CHANGE_TYPE", "_CHANGE_SEQUENCE_NUMBER",
	"_CHANGE_TIMESTAMP",
};

/* Names must not depend on the database's locale. */
static locale_t
unicode_locale(void)
{
	static locale_t locale;

	if (locale == (locale_t) 0)
		locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t) 0);
	if (locale == (locale_t) 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("could not load locale \"C.UTF-8\": %m"));
	return locale;
}

static pg_wchar
next_character(const char **text)
{
	const unsigned char *start = (const unsigned char *) *text;

	*text += pg_utf_mblen(start);
	return utf8_to_unicode(start);
}

static void
append_character(StringInfo out, pg_wchar character)
{
	unsigned char utf8[MAX_MULTIBYTE_CHAR_LEN];

	appendBinaryStringInfo(out, (char *) utf8, pg_utf_mblen(unicode_to_utf8(character, utf8)));
}

/* A letter, a digit or one of `others`; and if `unicode`, any script's, with marks and dashes. */
static bool
is_allowed(pg_wchar character, const char *others, bool unicode)
{
	if (character < 0x80)
		return isalnum((int) character) || strchr(others, (int) character) != NULL;
	return unicode &&
		   (iswalnum_l(character, unicode_locale()) ||
			iswctype_l(character, wctype_l("combining", unicode_locale()), unicode_locale()) ||
			(character >= FIRST_UNICODE_DASH && character <= LAST_UNICODE_DASH));
}

static bool
is_id(const char *name, const char *others, bool unicode)
{
	const char *at = text_to_utf8(name);

	if (strlen(at) > MAX_ID_BYTES)
		return false;
	while (*at != '\0')
	{
		if (!is_allowed(next_character(&at), others, unicode))
			return false;
	}
	return true;
}

/* A project may belong to a domain: "example.com:shop". */
bool
bigquery_is_project_id(const char *name)
{
	return isalnum((unsigned char) name[0]) && is_id(name, "-_.:", false);
}

bool
bigquery_is_dataset_id(const char *name)
{
	return is_id(name, DATASET_PUNCTUATION, false);
}

bool
bigquery_is_table_id(const char *name)
{
	return is_id(name, TABLE_PUNCTUATION, true);
}

static char *
fit_for_id(const char *name, const char *others, bool unicode)
{
	StringInfo result = makeStringInfo();

	for (const char *at = text_to_utf8(name); *at != '\0';)
	{
		pg_wchar character = next_character(&at);

		append_character(result, is_allowed(character, others, unicode) ? character : '_');
	}
	return pg_any_to_server(result->data, result->len, PG_UTF8);
}

char *
bigquery_fit_for_dataset_id(const char *name)
{
	return fit_for_id(name, DATASET_PUNCTUATION, false);
}

char *
bigquery_fit_for_table_id(const char *name)
{
	return fit_for_id(name, TABLE_PUNCTUATION, true);
}

static bool
is_reserved(const char *name)
{
	for (size_t i = 0; i < lengthof(reserved_prefixes); i++)
	{
		if (pg_strncasecmp(name, reserved_prefixes[i], strlen(reserved_prefixes[i])) == 0)
			return true;
	}
	return *name == '\0';
}

const char *
bigquery_column_name(const char *name)
{
	StringInfoData result;

	initStringInfo(&result);
	for (int count = 0; *name != '\0' && count < MAX_COLUMN_CHARACTERS; count++)
	{
		pg_wchar character = next_character(&name);

		append_character(&result, is_allowed(character, "_- &%=+:'<>#|", true) ? character : '_');
	}
	return is_reserved(result.data) ? bigquery_column_name(psprintf("_%s", result.data))
									: result.data;
}

const char *
bigquery_fold_name(const char *name)
{
	StringInfoData result;

	initStringInfo(&result);
	while (*name != '\0')
	{
		pg_wchar character = next_character(&name);

		append_character(&result, character < 0x80 ? pg_ascii_tolower(character)
												   : towlower_l(character, unicode_locale()));
	}
	return result.data;
}
