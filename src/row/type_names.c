/*
 * type_names.c
 *		Types as users write them in a sink's "columns".
 */
#include "postgres.h"

#include "base/text.h"
#include "row/type_names.h"

static const struct
{
	const char *synonym;
	const char *name;
} synonyms[] = {
	{"STRUCT", "RECORD"},  {"BOOLEAN", "BOOL"},			 {"INTEGER", "INT64"},
	{"INT", "INT64"},	   {"BIGINT", "INT64"},			 {"FLOAT", "FLOAT64"},
	{"DOUBLE", "FLOAT64"}, {"DECIMAL", "NUMERIC"},		 {"BIGDECIMAL", "BIGNUMERIC"},
	{"TEXT", "STRING"},	   {"VARCHAR", "STRING"},		 {"BYTEA", "BYTES"},
	{"JSONB", "JSON"},	   {"TIMESTAMPTZ", "TIMESTAMP"},
};

static const NamedType *
find_own(const NamedType *names, const char *name)
{
	while (names->name != NULL && pg_strcasecmp(names->name, name) != 0)
		names++;
	return names->name != NULL ? names : NULL;
}

LogicalType *
type_names_find(const NamedType *names, const char *name)
{
	LogicalType *type = logical_type(LOGICAL_UNSUPPORTED);
	const NamedType *found = find_own(names, name);

	for (size_t i = 0; found == NULL && i < lengthof(synonyms); i++)
	{
		if (pg_strcasecmp(synonyms[i].synonym, name) == 0)
			found = find_own(names, synonyms[i].name);
	}
	if (found != NULL)
		*type = found->type;
	return type;
}

const char *
type_names_print(const NamedType *names, const TypeSystem *system, const LogicalType *type)
{
	if (type->kind == LOGICAL_LIST)
		return psprintf("ARRAY<%s>", type_names_print(names, system, linitial(type->members)));
	for (; names->name != NULL; names++)
	{
		const LogicalType *named = &names->type;

		if (named->kind != type->kind || named->narrow_bits != type->narrow_bits)
			continue;
		if (type->kind == LOGICAL_DECIMAL && system->max_precision > 0)
			return psprintf("%s(%d,%d)", names->name, type->precision, type->scale);
		if (type->scale <= named->scale &&
			type->precision - type->scale <= named->precision - named->scale)
			return names->name;
	}
	return "a type that rivet does not write";
}

/* Reads the digits after any spaces, and then any spaces; -1 if there are none. */
static int
read_size(char **at)
{
	char *digits = *at + strspn(*at, " ");
	unsigned long size = strtoul(digits, at, 10);

	*at += strspn(*at, " ");
	return isdigit((unsigned char) *digits) ? (int) Min(size, PG_INT32_MAX) : -1;
}

/* `sizes` is what follows the opening parenthesis. */
static void
read_decimal_sizes(LogicalType *type, char *sizes, const TypeSystem *system, const char *column)
{
	type->precision = read_size(&sizes);
	type->scale = 0;
	if (*sizes == ',')
	{
		sizes++;
		type->scale = read_size(&sizes);
	}
	if (strcmp(sizes, ")") != 0 || type->precision < 1 || type->precision > system->max_precision ||
		type->scale < 0 || type->scale > type->precision)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid precision or scale for column \"%s\"", column),
				errhint("Write NUMERIC(p,s), with p from 1 to %d and s from 0 to p.",
						system->max_precision));
}

static LogicalType *
parse_scalar(const NamedType *names, const TypeSystem *system, char *name, const char *column)
{
	char *sizes = system->max_precision > 0 ? strchr(name, '(') : NULL;
	LogicalType *type =
		type_names_find(names, sizes != NULL ? text_trim(pnstrdup(name, sizes - name)) : name);

	if (sizes != NULL && type->kind != LOGICAL_DECIMAL)
		type->kind = LOGICAL_UNSUPPORTED;
	else if (sizes != NULL)
		read_decimal_sizes(type, sizes + 1, system, column);
	return type;
}

LogicalType *
type_names_parse(const NamedType *names, const TypeSystem *system, const char *text,
				 const char *column)
{
	char *name = text_trim(text);
	size_t length = strlen(name);
	size_t opening = strlen("ARRAY<");
	bool is_list = pg_strncasecmp(name, "ARRAY<", opening) == 0 && name[length - 1] == '>';
	LogicalType *type;
	List *choices = NIL;

	if (is_list)
		name = text_trim(pnstrdup(name + opening, length - opening - 1));
	type = parse_scalar(names, system, name, column);
	if (type->kind != LOGICAL_UNSUPPORTED && type->kind != LOGICAL_STRUCT)
		return is_list ? logical_list_of(type) : type;

	for (const NamedType *named = names; named->name != NULL; named++)
	{
		const char *printed = type_names_print(names, system, &named->type);

		if (named->type.kind != LOGICAL_STRUCT &&
			strncmp(printed, named->name, strlen(named->name)) == 0)
			choices = lappend(choices, unconstify(char *, named->name));
	}
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("\"%s\" is not a %s type that column \"%s\" can be given", text, system->service,
				   column),
			errhint_nearest(name, lappend(choices, "ARRAY<type>"), "types"));
}
