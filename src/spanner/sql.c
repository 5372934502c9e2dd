/*
 * sql.c
 *		The little that rivet must know about the text of Spanner's two dialects.
 */
#include "postgres.h"

#include <ctype.h>

#include "lib/stringinfo.h"

#include "spanner/sql.h"

#define BOOKMARK "@bookmark"
#define SPACES " \t\r\n"

char *
spanner_quote_name(SpannerDialect dialect, const char *name)
{
	char quote = dialect == DIALECT_GOOGLESQL ? '`' : '"';
	StringInfoData quoted;

	initStringInfo(&quoted);
	appendStringInfoChar(&quoted, quote);
	for (; *name != '\0'; name++)
	{
		if (dialect == DIALECT_GOOGLESQL && (*name == quote || *name == '\\'))
			appendStringInfoChar(&quoted, '\\');
		else if (*name == quote)
			appendStringInfoChar(&quoted, quote);
		appendStringInfoChar(&quoted, *name);
	}
	appendStringInfoChar(&quoted, quote);
	return quoted.data;
}

char *
spanner_placeholder(SpannerDialect dialect, int number)
{
	return psprintf(dialect == DIALECT_GOOGLESQL ? "@p%d" : "$%d", number);
}

static bool
starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool
is_word_character(char character)
{
	return isalnum((unsigned char) character) || character == '_' || IS_HIGHBIT_SET(character);
}

/* What follows `closing`, or the end of the text. */
static const char *
skip_past(const char *next, const char *closing, bool backslash_escapes)
{
	while (*next != '\0' && !starts_with(next, closing))
		next += backslash_escapes && next[0] == '\\' && next[1] != '\0' ? 2 : 1;
	return *next != '\0' ? next + strlen(closing) : next;
}

/* Even a raw string does not end at a quote that follows a backslash. */
static const char *
skip_googlesql_literal(const char *next)
{
	bool is_triple = *next != '`' && next[1] == *next && next[2] == *next;
	int length = is_triple ? 3 : 1;

	return skip_past(next + length, pnstrdup(next, length), true);
}

static const char *
skip_dollar_quoted(const char *next)
{
	size_t length = 1;

	while (is_word_character(next[length]))
		length++;
	if (next[length] != '$' || isdigit((unsigned char) next[1]))
		return next + length;
	return skip_past(next + length + 1, pnstrdup(next, length + 1), false);
}

/* Passes a comment, a quoted text or a word; or else one character. */
static const char *
skip_token(SpannerDialect dialect, const char *next)
{
	bool google = dialect == DIALECT_GOOGLESQL;

	if (starts_with(next, "--") || (google && *next == '#'))
		return skip_past(next, "\n", false);
	if (starts_with(next, "/*"))
		return skip_past(next + 2, "*/", false);
	if (google && strchr("'\"`", *next) != NULL)
		return skip_googlesql_literal(next);
	if (!google && pg_strncasecmp(next, "e'", 2) == 0)
		return skip_past(next + 2, "'", true);
	if (!google && (*next == '\'' || *next == '"'))
		return skip_past(next + 1, pnstrdup(next, 1), false);
	if (!google && *next == '$')
		return skip_dollar_quoted(next);
	if (!is_word_character(*next))
		return next + 1;
	while (is_word_character(*next))
		next++;
	return next;
}

char *
spanner_replace_bookmark(SpannerDialect dialect, const char *sql, const char *placeholder)
{
	StringInfoData replaced;
	bool found = false;

	initStringInfo(&replaced);
	for (const char *next = sql, *end; *next != '\0'; next = end)
	{
		if (pg_strncasecmp(next, BOOKMARK, strlen(BOOKMARK)) == 0 &&
			!is_word_character(next[strlen(BOOKMARK)]))
		{
			appendStringInfoString(&replaced, placeholder);
			end = next + strlen(BOOKMARK);
			found = true;
		}
		else
		{
			end = skip_token(dialect, next);
			appendBinaryStringInfo(&replaced, next, (int) (end - next));
		}
	}
	return found ? replaced.data : NULL;
}

/* The first of these words, a list that ends in NULL, outside parentheses; or the text's end. */
static const char *
find_keyword(SpannerDialect dialect, const char *sql, const char *const *words)
{
	const char *next = sql;
	int depth = 0;

	for (const char *end; *next != '\0'; next = end)
	{
		bool is_name = next > sql && (next[-1] == '@' || next[-1] == '.');

		end = skip_token(dialect, next);
		depth += (*next == '(') - (*next == ')');
		for (const char *const *word = words; depth == 0 && !is_name && *word != NULL; word++)
		{
			if ((size_t) (end - next) == strlen(*word) &&
				pg_strncasecmp(next, *word, end - next) == 0)
				return next;
		}
	}
	return next;
}

#define FIND_KEYWORD(dialect, sql, ...)                                                            \
	find_keyword(dialect, sql, (const char *const[]){__VA_ARGS__, NULL})

bool
spanner_has_limit(SpannerDialect dialect, const char *sql)
{
	return *FIND_KEYWORD(dialect, sql, "LIMIT", "FETCH") != '\0';
}

bool
spanner_has_order(SpannerDialect dialect, const char *sql)
{
	return *FIND_KEYWORD(dialect, sql, "ORDER") != '\0';
}

char *
spanner_sole_table(SpannerDialect dialect, const char *sql)
{
	const char *from = FIND_KEYWORD(dialect, sql, "FROM");
	char *tables;

	if (*from == '\0' ||
		*FIND_KEYWORD(dialect, sql, "WITH", "DISTINCT", "JOIN", "GROUP", "ORDER", "LIMIT", "FETCH",
					  "OFFSET", "UNION", "INTERSECT", "EXCEPT") != '\0')
		return NULL;
	from += strlen("FROM");
	from += strspn(from, SPACES);
	tables = pnstrdup(from, FIND_KEYWORD(dialect, from, "WHERE") - from);

	/* A hint may force an index, which is not in the key's order. */
	return strpbrk(tables, ",(@") == NULL ? pnstrdup(tables, strcspn(tables, SPACES)) : NULL;
}

bool
spanner_looks_beyond_row(SpannerDialect dialect, const char *sql)
{
	static const char *const words[] = {"SELECT", "CURRENT_DATE", "CURRENT_TIMESTAMP", "NOW"};

	for (const char *next = sql, *end; *next != '\0'; next = end)
	{
		end = skip_token(dialect, next);
		for (size_t i = 0; (next == sql || next[-1] != '@') && i < lengthof(words); i++)
		{
			if ((size_t) (end - next) == strlen(words[i]) &&
				pg_strncasecmp(next, words[i], end - next) == 0)
				return true;
		}
	}
	return false;
}

const char *
spanner_skip_head(SpannerDialect dialect, const char *sql)
{
	bool has_head = false;
	int depth = 0;

	for (const char *next = sql, *end; *next != '\0'; next = end)
	{
		end = skip_token(dialect, next);
		depth += (*next == '(') - (*next == ')');
		if (depth > 0)
			continue;
		if (end - next == 6 && pg_strncasecmp(next, "SELECT", 6) == 0)
			return has_head ? next : sql;
		has_head |= starts_with(next, "@{") || starts_with(next, "/*@") ||
					(end - next == 4 && pg_strncasecmp(next, "WITH", 4) == 0);
	}
	return sql;
}
