/*
 * json_check.c
 *		Whether a service would store a JSON document unchanged.
 *
 * PostgreSQL's parser cannot do the walk: it decodes keys into the server's encoding, and refuses
 * \u0000, which a json value may hold and a service can store.
 */
#include "postgres.h"

#include "common/jsonapi.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "row/digits.h"
#include "row/json_text.h"

typedef struct Scan
{
	const char *at;
	const char *end;
	const TypeSystem *system;
	StringInfoData keys; /* a stack of Span: the keys so far of each open object */
} Scan;

bool
json_is_well_formed(Span utf8)
{
	JsonLexContext *lexer = compat_json_lexer(unconstify(char *, utf8.data), utf8.length);

	return pg_parse_json(lexer, &nullSemAction) == JSON_SUCCESS;
}

const ValueFault *
json_check_depth(int depth, const TypeSystem *system)
{
	if (depth <= system->max_json_depth)
		return NULL;
	return logical_fault(system, ERRCODE_PROGRAM_LIMIT_EXCEEDED, LOGICAL_STRING,
						 "%s allows JSON to nest at most %d deep.", system->service,
						 system->max_json_depth);
}

static bool
is_64_bit_integer(const char *number)
{
	char *end;

	errno = 0;
	if (*number == '-')
		(void) strtoi64(number, &end, 10);
	else
		(void) strtou64(number, &end, 10);
	return errno == 0 && *end == '\0';
}

const ValueFault *
json_check_number(Span number, const TypeSystem *system)
{
	char *text;
	double value;
	bool exact;

	if (system->keeps_json_text)
		return NULL;
	text = pnstrdup(number.data, number.length);
	exact = is_64_bit_integer(text) || digits_fit_double(text, &value);
	pfree(text);
	if (exact)
		return NULL;
	return logical_fault(system, ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, LOGICAL_STRING,
						 "%s would round a number in the JSON that is neither a 64-bit integer nor "
						 "a double.",
						 system->service);
}

static const ValueFault *
scan_number(Scan *scan)
{
	const char *start = scan->at;

	while (scan->at < scan->end &&
		   (isdigit((unsigned char) *scan->at) || strchr("+-.eE", *scan->at) != NULL))
		scan->at++;
	return json_check_number((Span){start, (int) (scan->at - start)}, scan->system);
}

/* Reads the escape at *at, and moves past it. */
static pg_wchar
read_escape(const char **at)
{
	static const char letters[] = "bfnrt";
	char letter = (*at)[1];
	const char *control = strchr(letters, letter);
	uint8 unit[2];

	*at += 2;
	if (letter != 'u')
		return control != NULL ? "\b\f\n\r\t"[control - letters] : letter;
	hex_decode(*at, 4, (char *) unit);
	*at += 4;
	return unit[0] << 8 | unit[1];
}

/* Replaces a string's escapes.  Returns false if it has half of a surrogate pair. */
static bool
unescape(Span *string)
{
	const char *at = string->data;
	const char *end = at + string->length;
	unsigned char *plain = palloc(string->length);
	int length = 0;

	while (at < end)
	{
		pg_wchar code;

		if (*at != '\\')
		{
			plain[length++] = *at++;
			continue;
		}
		code = read_escape(&at);
		if (is_utf16_surrogate_first(code))
		{
			pg_wchar second = *at == '\\' ? read_escape(&at) : 0;

			if (!is_utf16_surrogate_second(second))
				return false;
			code = surrogate_pair_to_codepoint(code, second);
		}
		else if (is_utf16_surrogate_second(code))
			return false;
		length += pg_utf_mblen(unicode_to_utf8(code, plain + length));
	}
	*string = (Span){(char *) plain, length};
	return true;
}

static const ValueFault *
scan_string(Scan *scan, Span *string)
{
	bool has_escapes = false;

	string->data = ++scan->at;
	for (; *scan->at != '"'; scan->at++)
	{
		if (*scan->at == '\\')
		{
			has_escapes = true;
			scan->at++;
		}
	}
	string->length = (int) (scan->at++ - string->data);
	if (!has_escapes || unescape(string))
		return NULL;
	return logical_fault(scan->system, ERRCODE_UNTRANSLATABLE_CHARACTER, LOGICAL_STRING,
						 "The JSON has half of a surrogate pair, which is no Unicode character.");
}

static int
compare_keys(const void *left, const void *right)
{
	const Span *a = left;
	const Span *b = right;

	return a->length != b->length ? a->length - b->length : memcmp(a->data, b->data, a->length);
}

/* Pops the keys from byte `first` of the stack on. */
static const ValueFault *
check_keys(Scan *scan, int first)
{
	Span *keys = (Span *) (scan->keys.data + first);
	size_t count = (scan->keys.len - first) / sizeof(Span);

	scan->keys.len = first;
	if (scan->system->keeps_json_text)
		return NULL;
	qsort(keys, count, sizeof(Span), compare_keys);
	for (size_t i = 1; i < count; i++)
	{
		if (compare_keys(&keys[i - 1], &keys[i]) == 0)
			return logical_fault(scan->system, ERRCODE_DUPLICATE_JSON_OBJECT_KEY_VALUE,
								 LOGICAL_STRING,
								 "An object in the JSON repeats a key, and %s would keep only one "
								 "of its values.",
								 scan->system->service);
	}
	return NULL;
}

/* Scans to the end of the current array or object, or at depth 0 of the document. */
static const ValueFault *
scan_level(Scan *scan, int depth)
{
	const ValueFault *fault = json_check_depth(depth, scan->system);
	int first_key = scan->keys.len;
	Span string = {0};

	while (fault == NULL && scan->at < scan->end)
	{
		char next = *scan->at;

		if (next == '"')
			fault = scan_string(scan, &string);
		else if (next == '-' || isdigit((unsigned char) next))
			fault = scan_number(scan);
		else
		{
			scan->at++;
			if (next == ':')
				appendBinaryStringInfoNT(&scan->keys, (char *) &string, sizeof(Span));
			else if (next == '{' || next == '[')
				fault = scan_level(scan, depth + 1);
			else if (next == '}' || next == ']')
				return check_keys(scan, first_key);
		}
	}
	return fault;
}

const ValueFault *
json_check(Span utf8, const TypeSystem *system)
{
	Scan scan = {.at = utf8.data, .end = utf8.data + utf8.length, .system = system};

	initStringInfo(&scan.keys);
	return scan_level(&scan, 0);
}
