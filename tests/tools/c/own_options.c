/* Many projects build their sanitizer options into their programs. */
const char *__asan_default_options(void); // NOLINT(bugprone-reserved-identifier)

const char *__asan_default_options(void) // NOLINT(bugprone-reserved-identifier)
{
    return "exitcode=23";
}
