/* A program to link in different ways. */
int main(void)
{
    return 0;
}
