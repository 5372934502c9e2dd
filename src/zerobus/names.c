/*
 * names.c
 *		What Zerobus allows as a name.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/formatting.h"

#include "base/text.h"
#include "zerobus/names.h"

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define TABLE_NAME_PARTS 3

/* A name copied from Databricks may have backticks. */
char *
zerobus_parse_table_name(const char *text)
{
	const char *at = text_trim(text);
	StringInfo name = makeStringInfo();

	for (int part = 1; part <= TABLE_NAME_PARTS; part++)
	{
		bool is_quoted = *at == '`';
		size_t length = strspn(at + is_quoted, WORD_CHARACTERS);

		appendStringInfo(name, "%s%s", part > 1 ? "." : "", asc_tolower(at + is_quoted, length));
		at += is_quoted + length;
		if (length == 0 || length > ZEROBUS_MAX_NAME || (is_quoted && *at++ != '`') ||
			*at++ != (part < TABLE_NAME_PARTS ? '.' : '\0'))
			return NULL;
	}
	return name->data;
}

char *
zerobus_parent_name(const char *full_name)
{
	return pnstrdup(full_name, strrchr(full_name, '.') - full_name);
}

char *
zerobus_quote(const char *full_name)
{
	const char *dot = strrchr(full_name, '.');

	if (dot == NULL)
		return psprintf("`%s`", full_name);
	return psprintf("%s.`%s`", zerobus_quote(zerobus_parent_name(full_name)), dot + 1);
}

/* A character outside ASCII is spelt by its number, so that names in other scripts stay apart. */
const char *
zerobus_column_name(const char *name)
{
	const unsigned char *at = (const unsigned char *) name;
	StringInfo result = makeStringInfo();

	if (*at == '\0' || (*at >= '0' && *at <= '9'))
		appendStringInfoChar(result, '_');
	for (; *at != '\0'; at += pg_utf_mblen(at))
	{
		if (IS_HIGHBIT_SET(*at))
			appendStringInfo(result, "_u%04x", utf8_to_unicode(at));
		else
			appendStringInfoChar(result, strchr(WORD_CHARACTERS, *at) != NULL ? (char) *at : '_');
	}
	return pnstrdup(result->data, ZEROBUS_MAX_NAME);
}

const char *
zerobus_fold_name(const char *name)
{
	return asc_tolower(name, strlen(name));
}
